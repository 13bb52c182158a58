"""Plain Python tools that know nothing of tensors."""
