"""`F`, which builds the query tree from Python expressions."""

from wowquery.language.builder.root import F

__all__ = ["F"]
