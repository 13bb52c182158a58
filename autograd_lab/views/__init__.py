"""Pictures and wording of what `analysis` finds. Nothing here needs Jupyter."""
