"""Differentiation and batching. Start with `tape.py` and `backward.py`: they are reverse mode."""
