"""One reader for each annotation format. Readers parse; `data.cleaning` judges and repairs."""
