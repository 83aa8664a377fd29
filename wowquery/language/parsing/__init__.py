"""The JSON form of the query tree."""

from wowquery.language.parsing.documents import build, parse_query, query_schemas, to_document

__all__ = ["build", "parse_query", "query_schemas", "to_document"]
