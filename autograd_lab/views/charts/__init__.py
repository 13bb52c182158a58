"""The charts. Each is worked out once as a scene, which the live view and the still only paint."""
