"""Differentiation and batching. Start with `log.py` and `backward.py`: they are reverse mode."""
