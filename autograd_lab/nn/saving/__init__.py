"""A model as one safetensors file. docs/saved-format.md describes the file."""
