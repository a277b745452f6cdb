"""From a user's files to clean samples, cached pixels and augmented batches."""
