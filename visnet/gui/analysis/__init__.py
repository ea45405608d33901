"""The figures and widgets that analyze a model. A figure needs only a QPainter, so it can be exported."""
