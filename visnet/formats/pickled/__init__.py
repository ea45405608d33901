"""Pickle and joblib files, which are parsed as data. Nothing that they name is imported or called."""
