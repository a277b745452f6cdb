"""Identity embeddings."""
