"""Choosing which candidates to try."""
