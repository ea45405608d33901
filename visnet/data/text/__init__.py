"""Text as data and as a model's input."""
