"""SQL stores: one compiler, one stored format, and a small dialect for each server."""
