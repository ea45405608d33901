"""The sources of the gallery's guided lessons. Each builder yields its lesson's pages."""
