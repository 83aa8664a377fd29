"""Lowers tests of ids, tenants, owners and spaces, which are text whatever their column holds."""

from collections.abc import Iterable

from wowquery.errors import InvalidQuery
from wowquery.ir.conditions import Condition
from wowquery.language.filters import IdIn, IdIs
from wowquery.model.identifiers import identifier
from wowquery.model.schema.shapes import Key, Scalar
from wowquery.planning.comparisons import one_of
from wowquery.planning.lowering import Lowering
from wowquery.planning.operands import exact_key
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal

_ROLES = {"tenant-id": "tenant", "owner-id": "owner", "space-id": "space"}


def identity_test(node: IdIs | IdIn, level: Place, lowering: Lowering) -> Condition:
    require_root(level, node.op)
    role = _ROLES.get(node.op, "id")
    place = lowering.rules.places.get(role)
    if place is None:
        raise Refusal(
            "unsupported-capability",
            f"{lowering.rules.schema.model} declares no single {role} column: filter on a column by name",
        )
    lowering.guard(place, "compare")
    member, values = ("value", (node.value,)) if isinstance(node, IdIs) else ("values", node.values)
    lowering.count_values(len(values))
    try:
        return identified(place, [identifier(value, "an id", InvalidQuery) for value in values], lowering)
    except InvalidQuery as error:
        raise Refusal("value-mismatch", f"an id {error.violations[0].message}", member) from None


def identified(place: Place, identifiers: Iterable[str], lowering: Lowering) -> Condition:
    """The place holds one of them. One that its column cannot hold matches nothing."""
    shape = place.shape
    assert isinstance(shape, Scalar)
    if shape.type == "text":
        return one_of(place.field, list(identifiers), lowering)
    return one_of(
        place.field, [key for text in identifiers if (key := _key(shape, text)) is not None], lowering
    )


def require_root(level: Place, op: str) -> None:
    if level.segments:
        raise Refusal(
            "unsupported-capability", f"{op} tests a record, not an element of {level.path}: move it out"
        )


def _key(shape: Scalar, text: str) -> Key | None:
    try:
        if shape.type not in ("integer", "float", "decimal"):
            return exact_key(shape, text)
        # "007" is not tenant 7.
        return exact_key(shape, int(text)) if str(int(text)) == text else None
    except ValueError:
        return None
