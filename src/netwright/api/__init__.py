"""The Python API: where names and options become objects."""
