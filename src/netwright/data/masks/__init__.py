"""Segmentation labels: what the pixels of mask files mean, and masks drawn from outlines."""
