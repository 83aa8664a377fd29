"""Hypothesis strategies for states, and for queries in their JSON form that are about those states."""
