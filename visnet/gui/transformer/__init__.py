"""The Transformer view: one picture at three levels, and the projection of an embedding."""
