"""The one CSV reader, for datasets and for a catalog's entities. None of its messages quotes a file."""
