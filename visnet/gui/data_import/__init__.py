"""The Open Data dialog."""
