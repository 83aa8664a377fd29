"""The stored format: logs and generations in tables that this package lays out."""
