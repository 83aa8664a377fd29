"""Translates an order."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from wowquery.spi.plan import Order
from wowquery_elasticsearch.keys import term
from wowquery_elasticsearch.layout import LONGEST_TEXT, Place, route
from wowquery_elasticsearch.reading.clauses import selects
from wowquery_elasticsearch.server import Json


class Sorting(NamedTuple):
    """A record with one of these paths in its `CUT` may be out of place."""

    terms: list[Json]
    texts: set[str]
    """It is then only out of place among others that were cut."""
    lists: set[str]


@lru_cache(maxsize=256)
def sorting(root: Place, order: tuple[Order, ...]) -> Sorting | None:
    """`None` if the server cannot sort so."""
    found = Sorting([], set(), set())
    for each in order:
        reached = _reach(root, each)
        if reached is None:
            return None
        place, within = reached
        if within:
            found.lists.add(within["nested"]["path"])
        if place.type == "text":
            found.texts.add(place.path)
        found.terms.extend(_terms(each, place, within))
    return found


def position(root: Place, order: Sequence[Order], keys: Sequence[Any]) -> list[Any] | None:
    """The keys for `search_after`. `None` for a null, which each server spells its own way, or long text."""
    values: list[Any] = []
    for each, key in zip(order, keys, strict=True):
        reached = _reach(root, each)
        if reached is None or key is None or (isinstance(key, str) and len(key) > LONGEST_TEXT):
            return None
        value = int(key) if isinstance(key, bool) else term(reached[0].type, key)
        values += [value] * len(_terms(each, *reached))
    return values


def _terms(order: Order, place: Place, within: Json) -> list[Json]:
    direction, opposite = ("desc", "asc") if order.descending else ("asc", "desc")
    nulls = "_last" if order.descending else "_first"
    terms = [{place.path: {"order": direction, "missing": nulls, **within}}]
    if place.type in ("integer", "duration") and (order.field.nullable or within):
        # The server takes a null for the least integer, so this tells the two apart.
        terms.append({place.path: {"order": opposite, "missing": 0, **within}})
    return terms


def _reach(root: Place, order: Order) -> tuple[Place, Json] | None:
    found = route(root, order.field.steps)
    if found is None or len(found.hops) + order.field.many > 1:
        return None
    hops, place = found
    if order.field.many:
        within = {"nested": {"path": place.path}, "mode": "max" if order.descending else "min"}
        return (place.element, within) if place.element and place.element.type else None
    return place, {"nested": {"path": hops[0].path, "filter": selects(hops[0])}} if hops else {}
