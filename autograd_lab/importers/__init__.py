"""Models that were written for another framework."""
