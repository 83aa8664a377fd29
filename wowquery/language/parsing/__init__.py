"""The JSON form of the query tree."""

from wowquery.language.parsing.documents import build, parse_query, to_document
from wowquery.language.parsing.schemas import query_schemas

__all__ = ["build", "parse_query", "query_schemas", "to_document"]
