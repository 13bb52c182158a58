"""The tape graph."""
