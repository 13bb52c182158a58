"""Values, dtypes and `bind`: what every other package stands on. Internal."""
