"""Translates an order."""

from collections.abc import Sequence
from typing import NamedTuple

from wowquery.spi import Order
from wowquery_elasticsearch.layout import Place, route
from wowquery_elasticsearch.reading.clauses import selects
from wowquery_elasticsearch.server import Json


class Sorting(NamedTuple):
    """A record with one of these paths in its `CUT` may be out of place."""

    terms: list[Json]
    texts: set[str]
    """It is then only out of place among others that were cut."""
    lists: set[str]


def sorting(root: Place, order: Sequence[Order]) -> Sorting | None:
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
        direction, opposite = ("desc", "asc") if each.descending else ("asc", "desc")
        nulls = "_last" if each.descending else "_first"
        found.terms.append({place.path: {"order": direction, "missing": nulls, **within}})
        if place.type in ("integer", "duration") and (each.field.nullable or within):
            # The server takes a null for the least integer, so this tells the two apart.
            found.terms.append({place.path: {"order": opposite, "missing": 0, **within}})
    return found


def _reach(root: Place, order: Order) -> tuple[Place, Json] | None:
    found = route(root, order.field.steps)
    if found is None or len(found.hops) + order.field.many > 1:
        return None
    hops, place = found
    if order.field.many:
        within = {"nested": {"path": place.path}, "mode": "max" if order.descending else "min"}
        return (place.element, within) if place.element and place.element.type else None
    return place, {"nested": {"path": hops[0].path, "filter": selects(hops[0])}} if hops else {}
