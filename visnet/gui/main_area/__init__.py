"""The center of the window: one view or two, each under its view bar."""
