"""Tokens and generated text."""
