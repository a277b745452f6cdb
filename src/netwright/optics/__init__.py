"""A scalar Fourier-optics simulator of laser speckle."""
