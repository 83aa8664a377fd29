"""Answers statements: in the server where that is exact, and in this process where it is not."""
