"""EM-Merger (arXiv 1904.00853): boxes become Gaussians, and reducing their mixture takes the place of NMS."""
