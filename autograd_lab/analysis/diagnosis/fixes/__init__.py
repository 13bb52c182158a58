"""Fixes: edits of the user's source, each tried in a replay before it is offered."""
