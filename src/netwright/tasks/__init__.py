"""What each task trains on, minimises, outputs and is scored by."""
