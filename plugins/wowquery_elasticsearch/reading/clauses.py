"""The pieces of the query language."""

from collections.abc import Iterable, Sequence
from typing import Final

from wowquery_elasticsearch.layout import AT, Hop
from wowquery_elasticsearch.server import Json

EVERY: Final[Json] = {"match_all": {}}
NONE: Final[Json] = {"match_none": {}}


def all_of(parts: Iterable[Json]) -> Json:
    kept = [part for part in parts if part is not EVERY]
    return {"bool": {"filter": kept}} if len(kept) > 1 else kept[0] if kept else EVERY


def any_of(parts: Iterable[Json]) -> Json:
    kept = [part for part in parts if part is not NONE]
    return {"bool": {"should": kept}} if len(kept) > 1 else kept[0] if kept else NONE


def negated(part: Json) -> Json:
    return {"bool": {"must_not": part}}


def selects(hop: Hop) -> Json:
    return {"term": {f"{hop.path}.{AT}": hop.at}}


def in_an_element(path: str, query: Json) -> Json:
    return {"nested": {"path": path, "query": query, "score_mode": "none"}}


def through(hops: Sequence[Hop], query: Json) -> Json:
    for hop in reversed(hops):
        query = in_an_element(hop.path, all_of([selects(hop), query]))
    return query
