"""The toolbar's timeline and player."""
