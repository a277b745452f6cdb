"""Backbones, necks and heads, built from architecture values."""
