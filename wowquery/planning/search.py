"""Lowers full-text search."""

from wowquery.ir.conditions import NEVER, Condition, Search
from wowquery.ir.statements import Feature
from wowquery.language.filters import TextSearch
from wowquery.model.schema.text import searchable_paths, words
from wowquery.planning.identities import require_root
from wowquery.planning.lowering import Lowering
from wowquery.planning.paths import resolve
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal


def search(node: TextSearch, level: Place, lowering: Lowering) -> Condition:
    require_root(level, node.op)
    lowering.need(Feature.SEARCH)
    lowering.count_values(len(node.fields), "fields")
    offered = searchable(lowering)
    try:
        paths = sorted({_path(path, offered, lowering) for path in node.fields}) or offered
    except Refusal as refusal:
        refusal.member = "fields"
        raise
    if not paths:
        raise Refusal(
            "unsupported-capability",
            f"{lowering.rules.schema.model} has no field that this reader may search: mark one with Text()",
        )
    wanted, phrase = words(node.query), node.mode == "phrase"
    lowering.count_values(len(wanted), "query")
    if not wanted:
        return NEVER
    return Search(tuple(paths), phrase, lowering.slot(tuple(wanted if phrase else dict.fromkeys(wanted))))


def searchable(lowering: Lowering) -> list[str]:
    """The paths that this reader may search."""
    paths = searchable_paths(lowering.rules.schema)
    return [path for path in paths if not (lowering.hides_bodies and path.startswith("events.body."))]


def _path(path: str, offered: list[str], lowering: Lowering) -> str:
    if path in offered:
        return path
    place = resolve(lowering.rules.root, path, True)
    if place.sensitivity:
        raise Refusal("protected-comparison", f"{place.path} is sensitive, so it is never searched")
    lowering.guard(place, "compare")
    if place.path not in offered:
        raise Refusal("unsupported-capability", f"{place.path} cannot be searched: mark it with Text()")
    return place.path
