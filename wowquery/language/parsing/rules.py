"""What a node's members must satisfy together."""

from collections.abc import Callable, Mapping
from typing import Any

from wowquery.language.aggregation import HistogramGroup, TermsGroup
from wowquery.language.filters import Comparison
from wowquery.language.parsing.faults import Faults


def _null_has_no_order(node: Comparison) -> None:
    if node.value is None and node.op not in ("eq", "ne"):
        raise Faults.one(
            "invalid-value", f"{node.op} never matches null: use is-null or is-not-null", "value"
        )


def _one_source(node: TermsGroup | HistogramGroup) -> None:
    if (node.field is None) == (node.expression is None):
        raise Faults.one("invalid-request", f"a {node.type} group takes either field or expression")


RULES: Mapping[type, Callable[[Any], None]] = {
    Comparison: _null_has_no_order,
    TermsGroup: _one_source,
    HistogramGroup: _one_source,
}
