"""Every node, as the builder spells it and as JSON does."""

from datetime import time, timedelta
from decimal import Decimal

from wowquery import F

a, n = F.state.a, F.metric_ref("n")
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
    (a == 1, ONE),
    (a != True, on_a("ne", value=True)),  # noqa: E712
    (a > Decimal("1.50"), on_a("gt", value=Decimal("1.50"))),
    (a >= 1, on_a("gte", value=1)),
    (a < "é", on_a("lt", value="é")),
    (a <= 1, on_a("lte", value=1)),
    ((a == 1) & (F.b != "x"), {"op": "and", "operands": [ONE, TWO]}),
    ((a == 1) | (F.b != "x"), {"op": "or", "operands": [ONE, TWO]}),
    (~(a == 1), {"op": "nor", "operands": [ONE]}),
    (F.nor(a == 1, F.b != "x"), {"op": "nor", "operands": [ONE, TWO]}),
    (F.match_all(), {"op": "match-all"}),
    (F.match_none(), {"op": "match-none"}),
    (a.between(1, 2), on_a("between", lowerBound=1, upperBound=2)),
    (a.in_(iter([1, 2])), on_a("in", values=[1, 2])),
    (a.not_in({1}), on_a("not-in", values=[1])),
    (a.contains_all(["x"]), on_a("contains-all", values=["x"])),
    (a.contains("x"), on_a("contains", value="x")),
    (a.ends_with(""), on_a("ends-with", value="")),
    (
        a.starts_with("x", ignore_case=True),
        on_a("starts-with", value="x", stringComparison="case-insensitive"),
    ),
    *((named(a, op)(), on_a(op)) for op in TESTS),
    (a.element_match(F.b != "x"), on_a("element-match", predicate=TWO)),
    (
        F.refs.c.refs["first"].any(a == 1),
        {"op": "element-match", "field": "refs.c.refs.first", "predicate": ONE},
    ),
    (F.refs.c.state.a == 1, ONE | {"field": "refs.c.state.a"}),
    (F.referrers("x.y", "c").any(), {"op": "referrers", "model": "x.y", "reference": "c"}),
    (
        F.referrers("x.y", "c").any(a == 1),
        {"op": "referrers", "model": "x.y", "reference": "c", "predicate": ONE},
    ),
    *((named(a, op)("Asia/Tokyo"), on_a(op, timeZone="Asia/Tokyo")) for op in PERIODS),
    (a.recent_days(7), on_a("recent-days", days=7)),
    (a.earlier_days(7, "+05:30"), on_a("earlier-days", days=7, timeZone="+05:30")),
    (a.before_today(time(17, 30)), on_a("before-today", time="17:30:00")),
    (a.before_now(), on_a("before-now")),
    (a.after_now(-timedelta(days=1)), on_a("after-now", offset="-P1D")),
    *(
        (named(F, op)("x"), {"op": op, "value": "x"})
        for op in ("id", "aggregate-id", "tenant-id", "owner-id", "space-id")
    ),
    *((named(F, op)(["x", 2]), {"op": op, "values": ["x", 2]}) for op in ("ids", "aggregate-ids")),
    (F.deletion("all"), {"op": "deletion", "state": "all"}),
    (
        F.search("a b", fields=[a, "c"], mode="phrase"),
        {"op": "search", "query": "a b", "fields": ["state.a", "c"], "mode": "phrase"},
    ),
    *(
        (formula > 0, {"op": "expression", "expression": expression, "comparison": "gt", "value": 0})
        for formula, expression in [
            (a + 1, binary("add", FIELD, constant(1))),
            (1 - a, binary("subtract", constant(1), FIELD)),
            (-a, binary("subtract", constant(0), FIELD)),
            (2 / (a * a), binary("divide", constant(2), binary("multiply", FIELD, FIELD))),
            (F.constant(3), constant(3)),
            (F.date_diff(a, "b", "day"), {"type": "date-diff", "from": "state.a", "to": "b", "unit": "day"}),
        ]
    ),
]

GROUPS = [
    (a.terms(), {"type": "terms", "alias": "a", "field": "state.a"}),
    (
        (a + 1).terms("g", missing_key=0, scope="root"),
        {
            "type": "terms",
            "alias": "g",
            "expression": binary("add", FIELD, constant(1)),
            "missingKey": 0,
            "scope": "root",
        },
    ),
    (a.histogram(10, "g"), {"type": "histogram", "alias": "g", "field": "state.a", "interval": 10}),
    (
        a.date_histogram("week", dense=True),
        {"type": "date-histogram", "alias": "week", "field": "state.a", "unit": "week", "dense": True},
    ),
    (
        a.date_part("hour-of-day", time_zone="Z"),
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
    (F.count("n", filter=a == 1), {"type": "count", "alias": "n", "filter": ONE}),
    *(
        (named(a, name)(), {"type": "numeric", "alias": f"{name}_a", "function": name, "expression": FIELD})
        for name in ("sum", "avg", "min", "max", "stddev", "variance")
    ),
    (a.distinct_count("m"), {"type": "distinct-count", "alias": "m", "expression": FIELD}),
    (a.percentile(95), {"type": "percentile", "alias": "p95_a", "expression": FIELD, "percentile": 95}),
    (a.any("m"), {"type": "any", "alias": "m", "field": "state.a"}),
    (a.first("m"), {"type": "first", "alias": "m", "field": "state.a"}),
    (a.last("m", order_by=F.b), {"type": "last", "alias": "m", "field": "state.a", "orderBy": "b"}),
    *(
        (figure.derived("m"), {"type": "derived", "alias": "m", "expression": expression})
        for figure, expression in [
            (n / 2, binary("divide", {"type": "metric-ref", "metric": "n"}, constant(2))),
            (n.total(within=["g"]), {"type": "total", "metric": "n", "within": ["g"]}),
            (n.rank(direction="asc"), {"type": "rank", "metric": "n", "direction": "asc"}),
            (n.running("g"), {"type": "running", "metric": "n", "order": {"field": "g"}}),
            (
                n.running(n.desc(), function="avg", frame=3),
                {
                    "type": "running",
                    "metric": "n",
                    "order": {"field": "n", "direction": "desc"},
                    "function": "avg",
                    "frame": 3,
                },
            ),
            (n.previous("g", shift=2), {"type": "previous", "metric": "n", "along": "g", "shift": 2}),
        ]
    ),
]

POSITIVE = {"type": "condition", "metric": "n", "operator": "gt", "value": 0}
NULL = {"type": "is-null", "metric": "n"}
HAVINGS = [
    (n > 0, POSITIVE),
    (n.between(1, 2), {"type": "between", "metric": "n", "lower": 1, "upper": 2}),
    (n.in_([1]), {"type": "in", "metric": "n", "values": [1]}),
    (n.is_not_null(), NULL | {"negated": True}),
    ((n > 0) | n.is_null(), {"type": "or", "operands": [POSITIVE, NULL]}),
    ((n > 0) & n.is_null() & (n > 0), {"type": "and", "operands": [POSITIVE, NULL, POSITIVE]}),
]

COUNTING = {"kind": "aggregate", "metrics": [METRICS[0][1]]}
QUERIES = [
    {"kind": "single", "sort": [{"field": "a", "direction": "desc"}, {"field": "b"}]},
    {"kind": "list", "limit": 5, "projection": {"include": ["state"], "exclude": ["state.a"]}},
    {"kind": "paged", "pagination": {"index": 2, "size": 20}, "total": "none"},
    {"kind": "cursor", "size": 3, "cursor": "abc", "include": ["customer"]},
    {"kind": "count", "limit": 9},
    COUNTING | {"elements": [{"path": "state.lines", "filter": TWO}], "limit": 100},
    *({"kind": "count", "filter": document} for _, document in FILTERS if document["op"] != "match-all"),
    *(COUNTING | {"groupBy": [document]} for _, document in GROUPS),
    *(COUNTING | {"metrics": [document]} for _, document in METRICS),
    *(COUNTING | {"having": document} for _, document in HAVINGS),
]
