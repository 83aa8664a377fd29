"""Filters, sorts and aggregations, in their JSON form but with Python's values as operands."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

from wowquery.testing.kit.generating.states import LISTS, NAMES, NUMBERS, World

Document: TypeAlias = dict[str, Any]
Level: TypeAlias = Literal["root", "lines", "parts"]

APPROXIMATE = "about"
"""Starts the alias of a metric on which, if it is a float, stores need agree only to a relative 1e-9."""

_COMPARISONS = ("eq", "ne", "gt", "gte", "lt", "lte")
_EXACT = ("number", "amount")
_LISTS_BELOW: dict[Level, tuple[str, Level]] = {"root": ("state.lines", "lines"), "lines": ("parts", "parts")}
_ZONES = ("UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe")


class Path(NamedTuple):
    text: str
    pool: str
    kind: Literal["scalar", "list", "either"] = "scalar"


def _paths(world: World, level: Level) -> list[Path]:
    pools, places = world.pools, world.places
    if level != "root":
        tags = [Path("tags", "text", "list")] if level == "lines" else []
        return [*(Path(name, name) for name in pools), *tags]
    holders = {"inner": ["inner."], "named": [f"named.{name}." for name in NAMES[::2]], "lines": ["lines.0."]}
    prefixes = ["", *(prefix for place in places for prefix in holders.get(place, ()))]
    paths = [Path(f"state.{prefix}{name}", name) for prefix in prefixes for name in pools]
    if "lists" in places:
        paths += [Path(f"state.{member}", name, "list") for name, member in LISTS.items()]
        paths += [Path(f"state.{member}.1", name) for name, member in LISTS.items()]
    if "unions" in places:
        paths += [Path("state.mixed", "text", "either"), Path("state.mixed", "number", "either")]
        paths += [Path("state.payment.number", "number"), Path("state.payment.amount", "amount")]
        paths += [Path(f"state.labels.{name}", "text") for name in NAMES[::3]]
    return [path for path in paths if path.pool in pools]


@dataclass(frozen=True)
class Questions:
    """Draws random filters, sorts and aggregations over the fields of one `World`."""

    world: World

    def filter(self, level: Level = "root", depth: int = 2) -> Document:
        forms = ["leaf"] * 5 + (["and", "or", "nor"] if depth else [])
        if level != "parts" and "lines" in self.world.places:
            forms += ["element-match", "element-match"]
        forms.append("expression")
        match op := self._pick(forms):
            case "leaf":
                return self._leaf(self._pick(_paths(self.world, level)))
            case "element-match":
                field, inner = _LISTS_BELOW[level]
                return {"op": op, "field": field, "predicate": self.filter(inner, depth)}
            case "expression":
                test = {"comparison": self._pick(_COMPARISONS), "value": self._pick([0, 1, -2.5, 0.3, 1e18])}
                return {"op": op, "expression": self._arithmetic(level), **test}
        return {"op": op, "operands": [self.filter(level, depth - 1) for _ in range(self._pick([2, 1, 3]))]}

    def sort(self, *, for_cursor: bool) -> list[Document]:
        kinds = ["scalar"] if for_cursor else ["scalar", "list"]
        fields = [path.text for path in _paths(self.world, "root") if path.kind in kinds]
        chosen = self.world.chance.sample(fields, self._pick([0, 1, 1, 2, 3]))
        return [{"field": field, "direction": self._pick(["asc", "desc"])} for field in chosen]

    def aggregation(self) -> Document:
        level: Level = "root"
        elements = []
        for _ in range(self._pick([0, 1, 1, 2]) if "lines" in self.world.places else 0):
            path, level = _LISTS_BELOW[level]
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

    def sometimes_filter(self, level: Level) -> Document:
        return {"filter": self.filter(level, 1)} if self._pick([False, False, True]) else {}

    def _leaf(self, path: Path) -> Document:
        ops = [*_COMPARISONS, "between", "in", "not-in", "is-null", "is-not-null", "exists", "not-exists"]
        if path.pool == "text":
            ops += ["contains", "starts-with", "ends-with"] * 2 + ["is-empty-string", "is-not-empty-string"]
        if path.kind == "list":
            ops += ["contains-all", "is-empty"] * 2
        op, values = self._pick(ops), self.world.pools[path.pool]
        leaf: Document = {"op": op, "field": path.text}
        if op in _COMPARISONS:
            leaf["value"] = self._pick(values)
        elif op == "between":
            leaf |= {"lowerBound": self._pick(values), "upperBound": self._pick(values)}
        elif op in ("in", "not-in", "contains-all"):
            leaf["values"] = self.world.chance.choices(values, k=2)
        elif op in ("contains", "starts-with", "ends-with"):
            piece = self._pick(values)[self._pick([slice(None), slice(1), slice(1, None), slice(1, 2)])]
            leaf["value"] = self._pick([piece, piece.swapcase()])
            leaf["stringComparison"] = self._pick(["case-sensitive", "case-insensitive"])
        return leaf

    def _arithmetic(self, level: Level, *, exact: bool = False, depth: int = 1) -> Document:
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
        return any(name in self.world.pools for name in _EXACT)

    def _sometimes_arithmetic(self, level: Level) -> Document | None:
        return (
            self._arithmetic(level, exact=True)
            if self._has_exact_numbers() and self._pick([False, False, True])
            else None
        )

    def _group(self, alias: str, level: Level) -> Document:
        scope: Level = self._pick([level, level, "root"])
        path = self._pick([path for path in _paths(self.world, scope) if path.kind != "either"])
        group = {"alias": alias, "field": path.text, "scope": "element" if scope == level else "root"}
        if expression := self._sometimes_arithmetic(scope):
            form = self._pick([{"type": "terms"}, {"type": "histogram", "interval": self._pick([2, 0.1])}])
            return {"alias": alias, "expression": expression, "scope": group["scope"], **form}
        if path.kind == "list" or self._pick([True, False, False]):
            return {"type": "terms", **group}
        if path.pool in ("number", "amount") or (path.pool == "real" and self.world.tame):
            return {"type": "histogram", "interval": self._pick([2, 10, Decimal("0.25")]), **group}
        if path.pool != "at":
            return {"type": "terms", **group}
        units = [("date-histogram", "unit", unit) for unit in ("year", "month", "week", "day", "hour")]
        parts = [("date-part", "part", part) for part in ("day-of-week", "day-of-month", "hour-of-day")]
        kind, member, which = self._pick(units + parts)
        return {"type": kind, member: which, "timeZone": self._pick(_ZONES), **group}

    def _metric(self, alias: str, level: Level) -> Document:
        metric = {"alias": alias, **self.sometimes_filter(level)}
        numbers, scalars = self._scalars(level, NUMBERS), self._scalars(level, self.world.pools)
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

    def _numeric(self, alias: str, level: Level, path: Path) -> Document:
        exact = ["min", "max"] if path.pool == "real" else ["sum", "min", "max"]
        if not self.world.tame or self._pick([True, False, False]):
            return {"function": self._pick(exact)}
        computed = {"expression": self._arithmetic(level)} if self._pick([False, True]) else {}
        function = self._pick(["sum", "avg", "variance", "max"])
        return {"alias": APPROXIMATE + alias, "function": function, **computed}

    def _scalars(self, level: Level, pools: Collection[str]) -> list[Path]:
        return [path for path in _paths(self.world, level) if path.kind == "scalar" and path.pool in pools]

    def _pick(self, choices: Sequence[Any]) -> Any:
        return self.world.chance.choice(choices)


def queries(world: World) -> list[Document]:
    """One of each kind that a store answers in its own way, and more of those with most to vary."""
    ask, between = Questions(world), world.chance.randint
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
