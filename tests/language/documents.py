"""Every node, as the builder spells it and as JSON does."""

from datetime import time, timedelta
from decimal import Decimal

from wowquery import F

A, N = F.state.a, F.metric_ref("n")
FIELD = {"type": "field", "field": "state.a"}
ONE = {"op": "eq", "field": "state.a", "value": 1}
TWO = {"op": "ne", "field": "b", "value": "x"}
PERIODS = ["today", "yesterday", "tomorrow"]
PERIODS += [f"{which}-{unit}" for which in ("this", "last", "next") for unit in ("week", "month", "year")]
TESTS = [
    "is-null",
    "is-not-null",
    "exists",
    "not-exists",
    "is-empty",
    "is-empty-string",
    "is-not-empty-string",
]


def on_a(op, **members):
    return {"op": op, "field": "state.a", **members}


def named(owner, op):
    return getattr(owner, op.replace("-", "_"))


def constant(value):
    return {"type": "constant", "value": value}


def binary(operator, left, right):
    return {"type": "binary", "operator": operator, "left": left, "right": right}


FILTERS = [
    (A == 1, ONE),
    (A != True, on_a("ne", value=True)),  # noqa: E712
    (A > Decimal("1.50"), on_a("gt", value=Decimal("1.50"))),
    (A >= 1, on_a("gte", value=1)),
    (A < "é", on_a("lt", value="é")),
    (1 >= A, on_a("lte", value=1)),  # noqa: SIM300
    ((A == 1) & (F.b != "x"), {"op": "and", "operands": [ONE, TWO]}),
    ((A == 1) | (F.b != "x"), {"op": "or", "operands": [ONE, TWO]}),
    (~(A == 1), {"op": "nor", "operands": [ONE]}),
    (F.nor(A == 1, F.b != "x"), {"op": "nor", "operands": [ONE, TWO]}),
    (F.match_all(), {"op": "match-all"}),
    (F.match_none(), {"op": "match-none"}),
    (A.between(1, 2), on_a("between", lowerBound=1, upperBound=2)),
    (A.in_(iter([1, 2])), on_a("in", values=[1, 2])),
    (A.not_in({1}), on_a("not-in", values=[1])),
    (A.contains_all(["x"]), on_a("contains-all", values=["x"])),
    (A.contains("x"), on_a("contains", value="x")),
    (A.ends_with(""), on_a("ends-with", value="")),
    (
        A.starts_with("x", ignore_case=True),
        on_a("starts-with", value="x", stringComparison="case-insensitive"),
    ),
    *((named(A, op)(), on_a(op)) for op in TESTS),
    (A.element_match(F.b != "x"), on_a("element-match", predicate=TWO)),
    *((named(A, op)("Asia/Tokyo"), on_a(op, timeZone="Asia/Tokyo")) for op in PERIODS),
    (A.recent_days(7), on_a("recent-days", days=7)),
    (A.earlier_days(7, "+05:30"), on_a("earlier-days", days=7, timeZone="+05:30")),
    (A.before_today(time(17, 30)), on_a("before-today", time="17:30:00")),
    (A.before_now(), on_a("before-now")),
    (A.after_now(-timedelta(days=1)), on_a("after-now", offset="-P1D")),
    *(
        (named(F, op)("x"), {"op": op, "value": "x"})
        for op in ("id", "aggregate-id", "tenant-id", "owner-id", "space-id")
    ),
    *((named(F, op)(["x", 2]), {"op": op, "values": ["x", 2]}) for op in ("ids", "aggregate-ids")),
    (F.deletion("all"), {"op": "deletion", "state": "all"}),
    (
        F.search("a b", fields=[A, "c"], mode="phrase"),
        {"op": "search", "query": "a b", "fields": ["state.a", "c"], "mode": "phrase"},
    ),
    *(
        (formula > 0, {"op": "expression", "expression": expression, "comparison": "gt", "value": 0})
        for formula, expression in [
            (A + 1, binary("add", FIELD, constant(1))),
            (1 - A, binary("subtract", constant(1), FIELD)),
            (-A, binary("subtract", constant(0), FIELD)),
            (2 / (A * A), binary("divide", constant(2), binary("multiply", FIELD, FIELD))),
            (F.constant(3), constant(3)),
            (F.date_diff(A, "b", "day"), {"type": "date-diff", "from": "state.a", "to": "b", "unit": "day"}),
        ]
    ),
]

GROUPS = [
    (A.terms(), {"type": "terms", "alias": "a", "field": "state.a"}),
    (
        (A + 1).terms("g", missing_key=0, scope="root"),
        {
            "type": "terms",
            "alias": "g",
            "expression": binary("add", FIELD, constant(1)),
            "missingKey": 0,
            "scope": "root",
        },
    ),
    (A.histogram(10, "g"), {"type": "histogram", "alias": "g", "field": "state.a", "interval": 10}),
    (
        A.date_histogram("week", dense=True),
        {"type": "date-histogram", "alias": "week", "field": "state.a", "unit": "week", "dense": True},
    ),
    (
        A.date_part("hour-of-day", time_zone="Z"),
        {
            "type": "date-part",
            "alias": "hour_of_day",
            "field": "state.a",
            "part": "hour-of-day",
            "timeZone": "Z",
        },
    ),
]

METRICS = [
    (F.count(), {"type": "count", "alias": "count"}),
    (F.count("n", filter=A == 1), {"type": "count", "alias": "n", "filter": ONE}),
    *(
        (named(A, name)(), {"type": "numeric", "alias": f"{name}_a", "function": name, "expression": FIELD})
        for name in ("sum", "avg", "min", "max", "stddev", "variance")
    ),
    (A.distinct_count("m"), {"type": "distinct-count", "alias": "m", "expression": FIELD}),
    (A.percentile(95), {"type": "percentile", "alias": "p95_a", "expression": FIELD, "percentile": 95}),
    (A.any("m"), {"type": "any", "alias": "m", "field": "state.a"}),
    (A.first("m"), {"type": "first", "alias": "m", "field": "state.a"}),
    (A.last("m", order_by=F.b), {"type": "last", "alias": "m", "field": "state.a", "orderBy": "b"}),
    *(
        (figure.derived("m"), {"type": "derived", "alias": "m", "expression": expression})
        for figure, expression in [
            (N / 2, binary("divide", {"type": "metric-ref", "metric": "n"}, constant(2))),
            (N.total(within=["g"]), {"type": "total", "metric": "n", "within": ["g"]}),
            (N.rank(direction="asc"), {"type": "rank", "metric": "n", "direction": "asc"}),
            (N.running("g"), {"type": "running", "metric": "n", "order": {"field": "g"}}),
            (
                N.running(N.desc(), function="avg", frame=3),
                {
                    "type": "running",
                    "metric": "n",
                    "order": {"field": "n", "direction": "desc"},
                    "function": "avg",
                    "frame": 3,
                },
            ),
            (N.previous("g", shift=2), {"type": "previous", "metric": "n", "along": "g", "shift": 2}),
        ]
    ),
]

POSITIVE = {"type": "condition", "metric": "n", "operator": "gt", "value": 0}
NULL = {"type": "is-null", "metric": "n"}
HAVINGS = [
    (N > 0, POSITIVE),
    (N.between(1, 2), {"type": "between", "metric": "n", "lower": 1, "upper": 2}),
    (N.in_([1]), {"type": "in", "metric": "n", "values": [1]}),
    (N.is_not_null(), NULL | {"negated": True}),
    ((N > 0) | N.is_null(), {"type": "or", "operands": [POSITIVE, NULL]}),
    ((N > 0) & N.is_null() & (N > 0), {"type": "and", "operands": [POSITIVE, NULL, POSITIVE]}),
]

COUNTING = {"kind": "aggregate", "metrics": [METRICS[0][1]]}
QUERIES = [
    {"kind": "single", "sort": [{"field": "a", "direction": "desc"}, {"field": "b"}]},
    {"kind": "list", "limit": 5, "projection": {"include": ["state"], "exclude": ["state.a"]}},
    {"kind": "paged", "pagination": {"index": 2, "size": 20}, "total": "none"},
    {"kind": "cursor", "size": 3, "cursor": "abc"},
    {"kind": "count", "limit": 9},
    COUNTING | {"elements": [{"path": "state.lines", "filter": TWO}], "limit": None},
    *({"kind": "count", "filter": document} for _, document in FILTERS if document["op"] != "match-all"),
    *(COUNTING | {"groupBy": [document]} for _, document in GROUPS),
    *(COUNTING | {"metrics": [document]} for _, document in METRICS),
    *(COUNTING | {"having": document} for _, document in HAVINGS),
]
