"""Keeps sensitive values from readers.

- `inheritance` works out which fields are sensitive besides those that are marked `Sensitive` themselves.
- `masker` replaces the values of sensitive fields in a record's JSON.
"""
