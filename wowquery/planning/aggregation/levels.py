"""The record or the elements that an aggregate query's paths start from."""

from collections.abc import Sequence

from wowquery.ir.conditions import Expression, Value
from wowquery.ir.statements import Unnest
from wowquery.language import expressions as tree
from wowquery.language.aggregation import Elements
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.comparisons import require_list, unsuited
from wowquery.planning.expressions import Expressions
from wowquery.planning.filters import lower_filter
from wowquery.planning.lowering import Lowering
from wowquery.planning.places import Place
from wowquery.planning.refusal import Refusal


class Level:
    def __init__(self, lowering: Lowering, place: Place, *, root: bool = False) -> None:
        """With `root` it is the record, as seen from one of its elements."""
        self.lowering, self.place, self._root = lowering, place, root

    @property
    def record(self) -> "Level":
        root = self.lowering.rules.root
        return self if self.place is root else Level(self.lowering, root, root=True)

    def field(
        self, path: str, use: str, member: str = "field", *, lists: bool = False
    ) -> tuple[Value, Scalar]:
        """A field that holds one kind of scalar, or with `lists` a list of them."""
        place = self.lowering.place(self.place, path, "aggregate", member)
        if place.field.type is None or (place.field.many and not lists):
            refusal = unsuited(place, use, "a single value of one type")
            raise Refusal(refusal.code, refusal.message, member)
        return Value(place.field, self._root), place.scalars[0].shape

    def value(self, node: tree.Expression, use: str, at: str) -> tuple[Expression, Scalar]:
        if isinstance(node, tree.FieldValue):
            return self.field(node.field, use, "expression.field")
        self.lowering.nodes = 0
        expressions = Expressions(self.lowering, self.place, "aggregate", root=self._root)
        value = expressions.lower(node, f"{at}.expression")
        return value, Scalar(value.type or "float")


def unnested(elements: Sequence[Elements], lowering: Lowering) -> tuple[tuple[Unnest, ...], Level]:
    """The lists to unnest, and the innermost level."""
    place, lists = lowering.rules.root, []
    for index, node in enumerate(elements):
        try:
            held = require_list(lowering.place(place, node.path, "aggregate"), "elements")
        except Refusal as refusal:
            lowering.refuse(f"elements[{index}].path", refusal.code, refusal.message)
            # Every other path starts here, so none of them can be judged.
            lowering.finish()
        place = held.element
        lists.append(
            Unnest(held.field, lower_filter(node.filter, place, lowering, f"elements[{index}].filter"))
        )
    return tuple(lists), Level(lowering, place)
