"""The search within its budget, and the export of its results. `run.run_search` is the place to start."""
