"""The gallery, and the widgets for reading and writing lessons."""
