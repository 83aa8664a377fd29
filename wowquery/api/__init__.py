"""The Python API for reading."""
