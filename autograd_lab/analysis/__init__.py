"""Questions asked of a recorded run. The answers are data, and nothing here draws."""
