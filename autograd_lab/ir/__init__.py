"""Programs as data: a small typed graph, how to get one from a function, and how to improve it."""
