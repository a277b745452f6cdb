"""Views of a run folder."""
