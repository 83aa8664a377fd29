"""The core nodes as SQL."""
