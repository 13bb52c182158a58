"""The record of a run, and still pictures of it. Nothing here needs Jupyter."""
