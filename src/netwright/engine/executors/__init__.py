"""Executors train and score candidates, here or on workers. They decide and record nothing."""
