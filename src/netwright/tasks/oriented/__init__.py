"""Oriented detection: detections that carry a turned box."""
