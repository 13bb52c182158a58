"""The notebooks' exercises and pictures: one module for each notebook.

These serve the course, and change with it. Nothing else in the package imports them.
"""
