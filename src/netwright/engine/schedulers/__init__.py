"""Schedulers decide which candidates train, for how long, and which are dropped."""
