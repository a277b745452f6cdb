"""The run folder: its front, and the store of its trials. Nothing here imports torch."""
