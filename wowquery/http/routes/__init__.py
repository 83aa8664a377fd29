"""The routes that need a caller."""
