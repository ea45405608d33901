"""The architecture editor."""
