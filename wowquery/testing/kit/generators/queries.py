"""Makes random filters, sorts and aggregations, in their JSON form but with Python's values as operands."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from wowquery.testing.kit.generators.states import LISTS, NAMES, NUMBERS, StateGenerator

Document: TypeAlias = dict[str, Any]
Nesting: TypeAlias = Literal["root", "lines", "parts"]

APPROXIMATE = "about"
"""Starts the alias of a metric on which, if it is a float, stores need agree only to a relative 1e-9."""

_COMPARISONS = ("eq", "ne", "gt", "gte", "lt", "lte")
_EXACT = ("number", "amount")
_LISTS_BELOW: dict[Nesting, tuple[str, Nesting]] = {
    "root": ("state.lines", "lines"),
    "lines": ("parts", "parts"),
}
_ZONES = ("UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe")


class FieldChoice(NamedTuple):
    """A field that a query may name: its path, and the pool of values that it holds."""

    text: str
    pool: str
    kind: Literal["scalar", "list", "either"] = "scalar"


def _own_paths(generator: StateGenerator, level: Nesting) -> list[FieldChoice]:
    pools, places = generator.pools, generator.places
    if level != "root":
        tags = [FieldChoice("tags", "text", "list")] if level == "lines" else []
        return [*(FieldChoice(name, name) for name in pools), *tags]
    holders = {"inner": ["inner."], "named": [f"named.{name}." for name in NAMES[::2]], "lines": ["lines.0."]}
    prefixes = ["", *(prefix for place in places for prefix in holders.get(place, ()))]
    paths = [FieldChoice(f"state.{prefix}{name}", name) for prefix in prefixes for name in pools]
    if "lists" in places:
        paths += [FieldChoice(f"state.{member}", name, "list") for name, member in LISTS.items()]
        paths += [FieldChoice(f"state.{member}.1", name) for name, member in LISTS.items()]
    if "unions" in places:
        paths += [
            FieldChoice("state.mixed", "text", "either"),
            FieldChoice("state.mixed", "number", "either"),
        ]
        paths += [
            FieldChoice("state.payment.number", "number"),
            FieldChoice("state.payment.amount", "amount"),
        ]
        paths += [FieldChoice(f"state.labels.{name}", "text") for name in NAMES[::3]]
    return [path for path in paths if path.pool in pools]


@dataclass(frozen=True)
class QueryGenerator:
    """Draws random filters, sorts and aggregations over the fields of one `StateGenerator`."""

    generator: StateGenerator

    def filter(self, level: Nesting = "root", depth: int = 2) -> Document:
        forms = ["leaf"] * 5 + (["and", "or", "nor"] if depth else [])
        if level != "parts" and "lines" in self.generator.places:
            forms += ["element-match", "element-match"]
        forms.append("expression")
        match op := self._pick(forms):
            case "leaf":
                return self._leaf(self._pick(self._paths(level)))
            case "element-match":
                field, inner = self._list_below(level)
                return {"op": op, "field": field, "predicate": self.filter(inner, depth)}
            case "expression":
                test = {"comparison": self._pick(_COMPARISONS), "value": self._pick([0, 1, -2.5, 0.3, 1e18])}
                return {"op": op, "expression": self._arithmetic(level), **test}
        return {"op": op, "operands": [self.filter(level, depth - 1) for _ in range(self._pick([2, 1, 3]))]}

    def sort(self, *, for_cursor: bool) -> list[Document]:
        kinds = ["scalar"] if for_cursor else ["scalar", "list"]
        fields = [path.text for path in self._paths("root") if path.kind in kinds]
        chosen = self.generator.random.sample(fields, self._pick([0, 1, 1, 2, 3]))
        return [{"field": field, "direction": self._pick(["asc", "desc"])} for field in chosen]

    def aggregation(self) -> Document:
        level: Nesting = "root"
        elements = []
        for _ in range(self._pick([0, 1, 1, 2]) if "lines" in self.generator.places else 0):
            path, level = self._list_below(level)
            elements.append({"path": path, **self.sometimes_filter(level)})
        groups = [self._group(f"g{index}", level) for index in range(self._pick([0, 1, 1, 2]))]
        metrics = [self._metric(f"m{index}", level) for index in range(self._pick([1, 2, 3]))]
        exact = [part["alias"] for part in groups + metrics if not part["alias"].startswith(APPROXIMATE)]
        document: Document = {
            "kind": "aggregate",
            "elements": elements,
            "groupBy": groups,
            "metrics": metrics,
        }
        if exact and self._pick([False, True]):
            order = {"field": self._pick(exact), "direction": self._pick(["asc", "desc"])}
            document |= {"sort": [order], "limit": self._pick([1, 2, 100])}
        return {**document, **self.sometimes_filter("root")}

    def sometimes_filter(self, level: Nesting) -> Document:
        return {"filter": self.filter(level, 1)} if self._pick([False, False, True]) else {}

    def _paths(self, level: Nesting) -> list[FieldChoice]:
        return _own_paths(self.generator, level)

    def _list_below(self, level: Nesting) -> tuple[str, Nesting]:
        return _LISTS_BELOW[level]

    def _leaf(self, path: FieldChoice) -> Document:
        ops = [*_COMPARISONS, "between", "in", "not-in", "is-null", "is-not-null", "exists", "not-exists"]
        if path.pool == "text":
            ops += ["contains", "starts-with", "ends-with"] * 2 + ["is-empty-string", "is-not-empty-string"]
        if path.kind == "list":
            ops += ["contains-all", "is-empty"] * 2
        op, values = self._pick(ops), self.generator.pools[path.pool]
        leaf: Document = {"op": op, "field": path.text}
        if op in _COMPARISONS:
            leaf["value"] = self._pick(values)
        elif op == "between":
            leaf |= {"lowerBound": self._pick(values), "upperBound": self._pick(values)}
        elif op in ("in", "not-in", "contains-all"):
            leaf["values"] = self.generator.random.choices(values, k=2)
        elif op in ("contains", "starts-with", "ends-with"):
            piece = self._pick(values)[self._pick([slice(None), slice(1), slice(1, None), slice(1, 2)])]
            leaf["value"] = self._pick([piece, piece.swapcase()])
            leaf["stringComparison"] = self._pick(["case-sensitive", "case-insensitive"])
        return leaf

    def _arithmetic(self, level: Nesting, *, exact: bool = False, depth: int = 1) -> Document:
        fields = [
            {"type": "field", "field": it.text} for it in self._scalars(level, _EXACT if exact else NUMBERS)
        ]
        constants = [{"type": "constant", "value": value} for value in (2, 0, -0.5, 0.1, Decimal("1.10"))]
        operator = self._pick(["add", "subtract", "multiply", *([] if exact else ["divide"])])
        # Floats are not nested, since a comparison would show a last bit that stores need not agree on.
        nested = depth and self._has_exact_numbers() and self._pick([False, True])
        left = self._arithmetic(level, exact=True, depth=depth - 1) if nested else self._pick(fields)
        return {
            "type": "binary",
            "operator": operator,
            "left": left,
            "right": self._pick([*fields, *constants]),
        }

    def _has_exact_numbers(self) -> bool:
        return any(name in self.generator.pools for name in _EXACT)

    def _sometimes_arithmetic(self, level: Nesting) -> Document | None:
        return (
            self._arithmetic(level, exact=True)
            if self._has_exact_numbers() and self._pick([False, False, True])
            else None
        )

    def _group(self, alias: str, level: Nesting) -> Document:
        scope: Nesting = self._pick([level, level, "root"])
        path = self._pick([path for path in self._paths(scope) if path.kind != "either"])
        group = {"alias": alias, "field": path.text, "scope": "element" if scope == level else "root"}
        if expression := self._sometimes_arithmetic(scope):
            form = self._pick([{"type": "terms"}, {"type": "histogram", "interval": self._pick([2, 0.1])}])
            return {"alias": alias, "expression": expression, "scope": group["scope"], **form}
        if path.kind == "list" or self._pick([True, False, False]):
            return {"type": "terms", **group}
        if path.pool in ("number", "amount") or (path.pool == "real" and self.generator.small_numbers):
            return {"type": "histogram", "interval": self._pick([2, 10, Decimal("0.25")]), **group}
        if path.pool != "at":
            return {"type": "terms", **group}
        units = [("date-histogram", "unit", unit) for unit in ("year", "month", "week", "day", "hour")]
        parts = [("date-part", "part", part) for part in ("day-of-week", "day-of-month", "hour-of-day")]
        kind, member, which = self._pick(units + parts)
        return {"type": kind, member: which, "timeZone": self._pick(_ZONES), **group}

    def _metric(self, alias: str, level: Nesting) -> Document:
        metric = {"alias": alias, **self.sometimes_filter(level)}
        numbers, scalars = self._scalars(level, NUMBERS), self._scalars(level, self.generator.pools)
        kinds = ["count", "distinct-count", "first", "last", "percentile", *["numeric"] * 5]
        kind = metric["type"] = self._pick(kinds)
        if kind in ("first", "last"):
            metric |= {"field": self._pick(scalars).text, "orderBy": self._pick(scalars).text}
        elif kind != "count":
            path = self._pick(scalars if kind == "distinct-count" else numbers)
            metric["expression"] = self._sometimes_arithmetic(level) or {"type": "field", "field": path.text}
            if kind == "percentile":
                metric["percentile"] = self._pick([50, 0, 100, Decimal("33.4")])
            elif kind == "numeric":
                metric |= self._numeric(alias, level, path)
        return metric

    def _numeric(self, alias: str, level: Nesting, path: FieldChoice) -> Document:
        exact = ["min", "max"] if path.pool == "real" else ["sum", "min", "max"]
        if not self.generator.small_numbers or self._pick([True, False, False]):
            return {"function": self._pick(exact)}
        computed = {"expression": self._arithmetic(level)} if self._pick([False, True]) else {}
        function = self._pick(["sum", "avg", "variance", "max"])
        return {"alias": APPROXIMATE + alias, "function": function, **computed}

    def _scalars(self, level: Nesting, pools: Collection[str]) -> list[FieldChoice]:
        return [path for path in self._paths(level) if path.kind == "scalar" and path.pool in pools]

    def _pick(self, choices: Sequence[Any]) -> Any:
        return self.generator.random.choice(choices)


def queries(ask: QueryGenerator) -> list[Document]:
    """Random queries: one of each kind that a store answers in its own way, and more lists and groupings."""
    between = ask.generator.random.randint
    pagination = {"index": between(1, 2), "size": between(1, 3)}
    return [
        *({"kind": "list", "filter": ask.filter(), "sort": ask.sort(for_cursor=False)} for _ in range(3)),
        {"kind": "count", "filter": ask.filter(), "limit": between(1, 8)},
        {
            "kind": "paged",
            "sort": ask.sort(for_cursor=False),
            "pagination": pagination,
            **ask.sometimes_filter("root"),
        },
        {"kind": "cursor", "sort": ask.sort(for_cursor=True), "size": 2, **ask.sometimes_filter("root")},
        *(ask.aggregation() for _ in range(3)),
    ]
