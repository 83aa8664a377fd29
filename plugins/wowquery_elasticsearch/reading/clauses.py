"""The pieces of the query language."""

from collections.abc import Iterable, Sequence
from typing import Final

from wowquery_elasticsearch.layout import AT, Hop
from wowquery_elasticsearch.server import Json

EVERY: Final[Json] = {"match_all": {}}
NONE: Final[Json] = {"match_none": {}}


def all_of(parts: Iterable[Json]) -> Json:
    """Two bounds of a field become one range: each by itself would have the server read half its values."""
    kept: list[Json] = []
    for part in parts:
        if kept and (both := _between(kept[-1], part)):
            kept[-1] = both
        elif part is not EVERY:
            kept.append(part)
    return {"bool": {"filter": kept}} if len(kept) > 1 else kept[0] if kept else EVERY


def _between(one: Json, other: Json) -> Json | None:
    if "range" not in one or one["range"].keys() != other.get("range", {}).keys():
        return None
    (path,) = one["range"]
    sides = [side[0] for part in (one, other) for side in part["range"][path]]
    return (
        {"range": {path: one["range"][path] | other["range"][path]}} if sorted(sides) == ["g", "l"] else None
    )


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
