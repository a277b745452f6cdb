"""Auto-DeepLab (arXiv 1901.02985): cells on a path through a trellis of resolutions."""
