"""The training row: its actions, settings and progress."""
