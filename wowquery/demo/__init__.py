"""A small shop to try things on: its model, its data, and a tour of queries."""
