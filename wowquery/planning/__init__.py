"""Checks a query against the schema, adds the scope, applies the budget and lowers it. It does no I/O."""
