"""The query language over plain Python values. It shares no code with the planner or the store."""

import math
import operator
import statistics
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext
from enum import Enum
from fractions import Fraction
from functools import cmp_to_key
from itertools import count, product
from zoneinfo import ZoneInfo

MISSING = object()
ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
NEGATIONS = {"ne": "eq", "not-in": "in", "is-not-null": "is-null", "not-exists": "exists"}
TEXT_TESTS = {"contains": operator.contains, "starts-with": str.startswith, "ends-with": str.endswith}
ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def lookup(holder, path):
    for segment in path.split("."):
        if isinstance(holder, dict):
            holder = holder.get(segment, MISSING)
        elif isinstance(holder, list):
            holder = holder[int(segment)] if int(segment) < len(holder) else MISSING
        else:
            holder = getattr(holder, segment, MISSING)
    return holder


def value_at(holder, path):
    found = lookup(holder, path)
    return None if found is MISSING else plain(found)


def plain(value):
    return value.value if isinstance(value, Enum) else value


def folded(text):
    """Unicode's simple folding is the full one where that gives one character, else the lower case."""
    return "".join(next((x for x in (c.casefold(), c.lower()) if len(x) == 1), c) for c in text)


def matches(node, holder):
    op = node["op"]
    if op in NEGATIONS:
        return not matches({**node, "op": NEGATIONS[op]}, holder)
    if op in ("and", "or", "nor"):
        results = [matches(operand, holder) for operand in node["operands"]]
        return {"and": all(results), "or": any(results), "nor": not any(results)}[op]
    if op == "match-all":
        return True
    if op == "referrers":
        return any(
            matches(node["predicate"], it) for it in holder["referrers"][node["model"], node["reference"]]
        )
    if op == "expression":
        compare = {**ORDERINGS, "eq": operator.eq, "ne": operator.ne}[node["comparison"]]
        number = compute(node["expression"], holder)
        operand = node["value"] if isinstance(number, float) else written(node["value"])
        return number is not None and compare(number, operand)
    value = value_at(holder, node["field"])
    match op:
        case "exists":
            return lookup(holder, node["field"]) is not MISSING
        case "is-null":
            return value is None
        case "is-empty":
            return value == []
        case "contains-all":
            return all(each in (value or []) for each in node["values"])
        case "element-match":
            elements = [value] if isinstance(value, dict) else value or []
            return any(it is not MISSING and matches(node["predicate"], it) for it in elements)
    return any(
        each is not None and holds(node, each) for each in (value if isinstance(value, list) else [value])
    )


def holds(node, value):
    op = node["op"]
    if op in ("eq", "in"):
        return value in map(plain, node.get("values") or [node["value"]])
    if op in ("is-empty-string", "is-not-empty-string"):
        return isinstance(value, str) and (value == "") == (op == "is-empty-string")
    operand = plain(node.get("value", node.get("lowerBound")))
    if isinstance(operand, str) != isinstance(value, str):
        return False
    if op == "between":
        return operand <= value <= plain(node["upperBound"])
    if op in ORDERINGS:
        return ORDERINGS[op](value, operand)
    if node["stringComparison"] == "case-insensitive":
        value, operand = folded(value), folded(operand)
    return TEXT_TESTS[op](value, operand)


def written(number):
    return number if isinstance(number, int) else Fraction(str(number))


def compute(node, holder):
    """A decimal is a `Fraction`, so that Python's own rules give each result its type."""
    if node["type"] == "constant":
        return written(node["value"])
    if node["type"] == "field":
        value = value_at(holder, node["field"])
        return Fraction(value) if isinstance(value, Decimal) else value
    left, right = compute(node["left"], holder), compute(node["right"], holder)
    if left is None or right is None or (node["operator"] == "divide" and right == 0):
        return None
    result = (
        float(left) / float(right)
        if node["operator"] == "divide"
        else ARITHMETIC[node["operator"]](left, right)
    )
    return None if isinstance(result, float) and not math.isfinite(result) else result


def spelt(value):
    if isinstance(value, float):
        return value or 0.0
    if not isinstance(value, Fraction | Decimal):
        return value
    value = Fraction(value)
    places = next(places for places in count(2) if (value * 10**places).denominator == 1)
    with localcontext(prec=1000):
        number = Decimal(f"{value * 10**places}E-{places}")
        return number if value % 10**100 or not value else number.normalize()


def ordered(items, sort):
    """`sort` holds pairs of a function and whether it descends."""

    def compare(first, second):
        for key, descending in sort:
            a, b = ((x is not None, x) for x in (key(first), key(second)))
            if a != b:
                return 1 if (a > b) != descending else -1
        return 0

    return sorted(items, key=cmp_to_key(compare))


def sort_term(term):
    descending = term["direction"] == "desc"

    def key(record):
        value = value_at(record, term["field"])
        return (max if descending else min)(value, default=None) if isinstance(value, list) else value

    return key, descending


def selected(node, holders):
    return [holder for holder in holders if "filter" not in node or matches(node["filter"], holder)]


def named_parties(state):
    if hasattr(state, "parent_id"):
        return {"parent": state.parent_id}
    lists = {"witnesses": state.witness_ids or [], "holder": [share.holder_id for share in state.shares]}
    return {"party": state.party_id, "agent": state.agent_id, "bank": state.bank_id, **lists}


def linked_records(rows):
    """The visible parties and deals by model, each with its targets and referrers."""
    records = defaultdict(list)
    for row in rows:
        if row.hidden_by is None:
            record = {"id": row.id, "state": row.state, "refs": {}, "referrers": defaultdict(list)}
            records[row.model.name].append(record)
    parties = {record["id"]: record for record in records["kit.party"]}
    for model, record in ((name, each) for name in records for each in records[name]):
        for name, ids in named_parties(record["state"]).items():
            targets = [parties.get(str(id), MISSING) for id in (ids if isinstance(ids, list) else [ids])]
            record["refs"][name] = targets if isinstance(ids, list) else targets[0]
            for target in targets:
                if target is not MISSING:
                    target["referrers"][model, name].append(record)
    return records


def answer(states, query):
    return answer_from([{"id": id, "state": state} for id, state in states.items()], query)


def answer_from(records, query):
    records = selected(query, records)
    if query["kind"] == "aggregate":
        return aggregate(query, records)
    if query["kind"] == "count":
        return {"count": min(len(records), query["limit"]), "exact": len(records) <= query["limit"]}
    sort = [sort_term(term) for term in query["sort"]]
    ids = [it["id"] for it in ordered(records, [*sort, (lambda it: it["id"], bool(sort) and sort[-1][1])])]
    if query["kind"] == "paged":
        index, size = query["pagination"]["index"], query["pagination"]["size"]
        return ids[(index - 1) * size : index * size], len(ids)
    if query["kind"] == "cursor":
        return [ids[start : start + query["size"]] for start in range(0, len(ids) or 1, query["size"])]
    return ids


def aggregate(query, records):
    rows = [(record, record) for record in records]
    for level in query["elements"]:
        rows = [
            (root, it) for root, outer in rows for it in selected(level, value_at(outer, level["path"]) or [])
        ]
    groups = {} if query["groupBy"] else {(): []}
    for root, element in rows:
        keys = (
            group_keys(group, root if group["scope"] == "root" else element) for group in query["groupBy"]
        )
        for key in product(*keys):
            groups.setdefault(key, []).append((root, element))
    aliases = [group["alias"] for group in query["groupBy"]]
    found = [
        {**dict(zip(aliases, key, strict=True)), **{it["alias"]: metric(it, rows) for it in query["metrics"]}}
        for key, rows in groups.items()
    ]
    sort = [(operator.itemgetter(it["field"]), it["direction"] == "desc") for it in query.get("sort", [])]
    ties = [(operator.itemgetter(alias), False) for alias in aliases]
    kept = ordered(found, sort + ties)[: query.get("limit")]
    return [{alias: spelt(value) for alias, value in row.items()} for row in kept]


def group_keys(group, holder):
    value = (
        compute(group["expression"], holder) if "expression" in group else value_at(holder, group["field"])
    )
    if value is None or value == []:
        return [None]
    match group["type"]:
        case "terms":
            return set(value) if isinstance(value, list) else [value]
        case "histogram":
            interval = written(group["interval"])
            lower = Fraction(value) // interval * interval
            return [
                float(lower)
                if isinstance(value, float)
                else lower
                if isinstance(value, int)
                else Fraction(lower)
            ]
    local = value.astimezone(ZoneInfo(group["timeZone"]))
    if group["type"] == "date-part":
        parts = {"day-of-week": local.isoweekday(), "day-of-month": local.day, "hour-of-day": local.hour}
        return [parts[group["part"]]]
    return [
        (period_start(local, group["unit"]) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)
    ]


def period_start(local, unit):
    if unit == "hour":
        return local.replace(minute=0, second=0, microsecond=0)
    day = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    week = day - timedelta(days=day.weekday())
    return {"day": day, "week": week, "month": day.replace(day=1), "year": day.replace(month=1, day=1)}[unit]


def metric(node, rows):
    rows = [(root, element) for root, element in rows if selected(node, [element])]
    kind = node["type"]
    if kind == "count":
        return len(rows)
    if kind in ("first", "last"):
        ranked = [
            (value_at(it, node["orderBy"]), root["id"], value_at(it, node["field"])) for root, it in rows
        ]
        ranked = sorted(each for each in ranked if None not in each)
        return ranked[0 if kind == "first" else -1][2] if ranked else None
    values = sorted(x for _, element in rows if (x := compute(node["expression"], element)) is not None)
    if kind == "distinct-count":
        return len(set(values))
    if not values:
        return None
    if kind == "percentile":
        share = Fraction(node["percentile"]) / 100
        return next(value for rank, value in enumerate(values, 1) if Fraction(rank, len(values)) >= share)
    if node["function"] in ("min", "max"):
        return values[0 if node["function"] == "min" else -1]
    functions = {"sum": sum, "avg": statistics.mean, "variance": statistics.pvariance}
    figure = functions[node["function"]]([Fraction(value) for value in values])
    return type(values[0])(figure) if node["function"] == "sum" else float(figure)
