"""Reads the query tree from JSON, writes it back, and gives its JSON Schema.

- `documents`: the entry points.
- `forms`: a reader and a schema for each node, derived from its annotations.
- `scalars`: the readers of single values.
- `text`: JSON text to Python values.
- `faults`: what is wrong with a document, and where.
"""

from wowquery.language.parsing.documents import build, parse_query, query_schemas, to_document

__all__ = ["build", "parse_query", "query_schemas", "to_document"]
