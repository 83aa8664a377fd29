"""The kit's tests, a module for each topic. Each has a class that the contracts inherit."""
