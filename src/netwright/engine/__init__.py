"""The budgeted loop, and the delivery of its results."""
