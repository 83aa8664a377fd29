"""The kit's tests of every kind of group and metric."""

from datetime import date
from decimal import Decimal as D

from wowquery import F
from wowquery.testing.kit.harness import Harness, Refused, case
from wowquery.testing.kit.specimens import Scalars, Specimen, SpecimenLine, utc
from wowquery.testing.kit.tables import AggregationTable, Approximately, by

S = F.state
_NEW_YORK = "America/New_York"
_SUM, _COUNT = F.metric_ref("sum"), F.metric_ref("count")


def _ms(text: str) -> int:
    return int(utc(text).timestamp()) * 1000


_NINES = "9" * 34
EXACT = AggregationTable(
    [
        Specimen(text="small", amount=D("0.1"), number=2**53 + 1, lines=[SpecimenLine(amount=D("0.1"))]),
        Specimen(text="small", amount=D("0.2"), number=2**53, lines=[SpecimenLine(amount=D("0.2"))]),
        Specimen(text="wide", amount=D(_NINES), number=2**63 - 1),
        Specimen(text="wide", amount=D("1E-30"), number=2**63 - 1),
    ],
    (by(S.text.terms(), S.amount.sum()), [("small", D("0.3")), ("wide", D(f"{_NINES}.{'0' * 29}1"))]),
    (by(S.text.terms(), S.number.sum()), [("small", 2**54 + 1), ("wide", 2**64 - 2)]),
    (by(F.amount.sum(), elements=[S.lines.elements()]), [(D("0.3"),)]),
    (by(S.amount.min(), S.amount.max()), [(D("1E-30"), D(_NINES))]),
    (by(S.number.min(), S.number.percentile(50), S.number.distinct_count()), [(2**53, 2**53 + 1, 3)]),
    (by(S.number.histogram(1)), [(2**53, 1), (2**53 + 1, 1), (2**63 - 1, 2)]),
    (by(S.amount.histogram(D("0.1"))), [(0, 1), (D("0.1"), 1), (D("0.2"), 1), (D(_NINES), 1)]),
)

TERMS = AggregationTable(
    [
        Specimen(tags=["a", "b", "a"], number=12, divisor=2, amount=D("1.0"), real=-0.0, labels={"k": "x"}),
        Specimen(tags=["b"], divisor=1, amount=D("1.00"), real=0.0, labels={"k": "X"}, numbers=[1, 2]),
        Specimen(tags=[], number=4, divisor=0, amount=D("-0.5"), real=-2.5, labels={"k": None}),
    ],
    (by(S.tags.terms()), [(None, 1), ("a", 1), ("b", 2)]),
    (by(S.tags.terms(), S.divisor.sum()), [(None, 0), ("a", 2), ("b", 3)]),
    (
        by(S.tags.terms(), S.numbers.terms(), filter=S.tags == "b"),
        [("a", None, 1), ("b", None, 1), ("b", 1, 1), ("b", 2, 1)],
    ),
    (by((S.number / S.divisor).terms("ratio")), [(None, 2), (6, 1)]),
    (by(S.amount.terms()), [(D("-0.5"), 1), (1, 2)]),
    (by(S.real.terms()), [(-2.5, 1), (0, 2)]),
    (by(S.amount.distinct_count(), S.real.distinct_count()), [(2, 2)]),
    (by(S.labels.k.terms()), [(None, 1), ("X", 1), ("x", 1)]),
    (by(S.labels.k.terms(missing_key="x")), [("X", 1), ("x", 2)]),
    (by(S.number.histogram(5)), [(None, 1), (0, 1), (10, 1)]),
    (by(S.number.histogram(D("2.5"))), [(None, 1), (2.5, 1), (10, 1)]),
    (by(S.amount.histogram(2)), [(-2, 1), (0, 2)]),
    (by(S.real.histogram(2)), [(-4, 1), (0, 2)]),
    (by((S.divisor - 1).histogram(2, "less")), [(-2, 1), (0, 2)]),
    (by(S.divisor.terms(), limit=2), Refused("wow.query.too-many-groups")),
    (by(S.divisor.terms(), limit=3), [(0, 1), (1, 1), (2, 1)]),
    (by(S.number.terms("key"), sort=[F.key.desc()]), [(12, 1), (4, 1), (None, 1)]),
    (by(S.number.terms("key"), sort=[F.key.asc()], limit=2), [(None, 1), (4, 1)]),
    (by(S.tags.terms(), sort=[_COUNT.desc()], limit=2), [("b", 2), (None, 1)]),
    (by(S.divisor.terms(), S.number.sum("sum"), sort=[_SUM.asc()], limit=2), [(1, None), (0, 4)]),
    (by(S.divisor.terms(), S.amount.sum("sum"), sort=[_SUM.desc()], limit=1), [(1, 1)]),
)

METRICS = AggregationTable(
    [
        *(Specimen(text="a", number=n, real=1e9 + n, amount=D(n) / 10) for n in (2, 4, 4, 4, 5, 5, 7, 9)),
        Specimen(text="b"),
    ],
    (by(F.count(), S.number.sum(), S.number.avg(), S.number.min(), S.number.max()), [(9, 40, 5, 2, 9)]),
    (by(S.number.variance(), S.number.stddev()), [(Approximately(4), Approximately(2))]),
    (
        by(S.real.variance(), S.real.sum(), S.amount.variance()),
        [(Approximately(4), 8e9 + 40, Approximately(0.04))],
    ),
    (
        by(*(S.number.percentile(p, f"p{i}") for i, p in enumerate([0, 12.5, 13, 50, 51, 100]))),
        [(2, 2, 4, 4, 5, 9)],
    ),
    (by(S.amount.percentile(75), (S.number * 2).percentile(75, "twice")), [(D("0.5"), 10)]),
    (by((S.number / 4).sum("sum"), (S.number / 4).distinct_count("distinct")), [(10, 5)]),
    (by(F.count(filter=S.number > 4), S.number.sum(filter=S.number > 9)), [(4, None)]),
    (
        by(S.number.percentile(50, filter=S.number > 4), S.number.distinct_count(filter=S.number < 5)),
        [(5, 2)],
    ),
    (by(S.text.terms(), S.number.sum(), S.number.distinct_count()), [("a", 40, 5), ("b", None, 0)]),
    (
        by(S.text.terms(), S.number.stddev(), S.number.percentile(50)),
        [("a", Approximately(2), 4), ("b", None, None)],
    ),
    (
        by(S.text.terms(), S.number.any(filter=S.number != 2), filter=S.number.not_in([4, 5, 7])),
        [("a", 9), ("b", None)],
    ),
    (by(F.count(), S.number.avg(), S.number.variance(), filter=S.text == "c"), [(0, None, None)]),
    (by(F.count(), S.amount.sum(), S.text.first(), filter=F.match_none()), [(0, None, None)]),
    (by(S.text.terms(), filter=S.text == "c"), []),
)

EDGES = AggregationTable(
    [
        Specimen(text="unordered"),
        Specimen(number=1),
        Specimen(
            text="z", number=2, lines=[SpecimenLine(number=1, text="q"), SpecimenLine(number=1, text="p")]
        ),
        Specimen(text="a", number=2),
        Specimen(text="y", number=3),
        Specimen(text="b", number=3),
        Specimen(number=4),
    ],
    (by(S.text.first(order_by=S.number), S.text.last(order_by=S.number)), [("z", "b")]),
    (by(S.text.first(), S.text.last()), [("unordered", "b")]),
    (by(S.text.last(order_by=S.number, filter=S.number < 3)), [("a",)]),
    (
        by(F.text.first(order_by=F.number), F.text.last(order_by=F.number), elements=[S.lines.elements()]),
        [("p", "q")],
    ),
)

_LINES, _PARTS = S.lines.elements(), F.parts.elements()
ELEMENTS = AggregationTable(
    [
        Specimen(
            status="A",
            lines=[SpecimenLine(text="x", number=1, tags=["t", "t"]), SpecimenLine(text="y", number=5)],
        ),
        Specimen(
            status="B",
            lines=[SpecimenLine(text="x", number=2, parts=[Scalars(number=7), Scalars(number=8)])] * 2,
        ),
        Specimen(status="C", lines=[]),
        Specimen(status="D"),
    ],
    (by(elements=[_LINES]), [(4,)]),
    (by(F.text.terms(), F.number.sum(), elements=[_LINES]), [("x", 5), ("y", 5)]),
    (by(F.text.terms(), elements=[S.lines.elements(F.number > 1)]), [("x", 2), ("y", 1)]),
    (
        by(F.text.terms(), elements=[_LINES], filter=S.lines.element_match(F.text == "y")),
        [("x", 1), ("y", 1)],
    ),
    (
        by(S.status.terms(scope="root"), F.count(filter=F.text == "x"), elements=[_LINES]),
        [("A", 1), ("B", 2)],
    ),
    (by(F.tags.terms(), elements=[_LINES]), [(None, 3), ("t", 1)]),
    (by(F.number.terms(), elements=[_LINES, _PARTS]), [(7, 2), (8, 2)]),
    (by(F.number.sum(), elements=[S.lines.elements(F.text == "y"), _PARTS]), [(None,)]),
    (by(S.lines[0].number.sum()), [(3,)]),
)

_AUTUMN = [Specimen(text="autumn", at=utc(f"2025-11-02T0{hour}:30")) for hour in (5, 6)]
_SPRING = [Specimen(text="spring", at=utc(f"2025-03-09T0{hour}:30")) for hour in (6, 7)]
_OLD = Specimen(text="old", at=utc("1969-12-31T23:59:59.5"), day=date(1969, 12, 31), stamp=-1)
_IN_AUTUMN, _IN_SPRING, _LONG_AGO = (S.text == text for text in ("autumn", "spring", "old"))
CALENDAR = AggregationTable(
    [*_AUTUMN, *_SPRING, _OLD, Specimen(text="old")],
    (
        by(S.at.date_histogram("hour", time_zone=_NEW_YORK), filter=_IN_AUTUMN),
        [(_ms("2025-11-02T05:00"), 1), (_ms("2025-11-02T06:00"), 1)],
    ),
    (
        by(S.at.date_histogram("hour", time_zone=_NEW_YORK, dense=True), filter=_IN_SPRING),
        [(_ms("2025-03-09T06:00"), 1), (_ms("2025-03-09T07:00"), 1)],
    ),
    (
        by(S.at.date_histogram("hour", time_zone="Asia/Kathmandu"), filter=_IN_SPRING),
        [(_ms("2025-03-09T06:15"), 1), (_ms("2025-03-09T07:15"), 1)],
    ),
    (by(S.at.date_histogram("day", time_zone=_NEW_YORK), filter=_IN_AUTUMN), [(_ms("2025-11-02T04:00"), 2)]),
    (by(S.at.date_histogram("week"), filter=_IN_AUTUMN), [(_ms("2025-10-27T00:00"), 2)]),
    (
        by(S.at.date_histogram("month", time_zone=_NEW_YORK), filter=_IN_SPRING),
        [(_ms("2025-03-01T05:00"), 2)],
    ),
    (
        by(S.at.date_histogram("quarter", dense=True), filter=~_LONG_AGO),
        [(_ms(f"2025-{month:02}-01T00:00"), count) for month, count in {1: 2, 4: 0, 7: 0, 10: 2}.items()],
    ),
    (
        by(S.at.date_histogram("year")),
        [(None, 1), (_ms("1969-01-01T00:00"), 1), (_ms("2025-01-01T00:00"), 4)],
    ),
    (by(S.at.date_histogram("minute"), filter=_LONG_AGO), [(None, 1), (-60_000, 1)]),
    (by(S.at.date_histogram("second"), filter=_LONG_AGO), [(None, 1), (-1000, 1)]),
    (by(S.day.date_histogram("month")), [(None, 5), (_ms("1969-12-01T00:00"), 1)]),
    (by(S.stamp.date_histogram("day")), [(None, 5), (-86_400_000, 1)]),
    (by(F.last_event_time.date_histogram("day")), [(_ms("2025-03-12T00:00"), 6)]),
    (by(S.at.date_part("hour-of-day", time_zone=_NEW_YORK)), [(None, 1), (1, 3), (3, 1), (18, 1)]),
    (by(S.at.date_part("day-of-week")), [(None, 1), (3, 1), (7, 4)]),
    (by(S.at.date_part("day-of-month")), [(None, 1), (2, 2), (9, 2), (31, 1)]),
    (by(S.at.date_part("month-of-year")), [(None, 1), (3, 2), (11, 2), (12, 1)]),
    (
        by(S.at.date_part("day-of-week", dense=True), filter=_IN_SPRING),
        [*((day, 0) for day in range(1, 7)), (7, 2)],
    ),
)

_TEXT, _MONTH, _TOTAL = S.text.terms("text"), S.at.date_histogram("month"), S.number.sum("sum")
WINDOWS = AggregationTable(
    [
        Specimen(text="a", number=35, at=utc("2025-02-01T00:00")),
        Specimen(text="b", number=30, at=utc("2025-01-31T23:59")),
        Specimen(text="c", number=8, at=utc("2025-02-28T00:00")),
        Specimen(text="c", at=utc("2025-02-28T00:00")),
    ],
    (
        by(
            _TEXT,
            _TOTAL,
            (_SUM / _SUM.total()).derived("share"),
            _SUM.rank().derived("rank"),
            having=F.metric_ref("rank") <= 2,
        ),
        [("a", 35, Approximately(35 / 73), 1), ("b", 30, Approximately(30 / 73), 2)],
    ),
    (by(_TEXT, _TOTAL, _SUM.running("text").derived("so_far")), [("a", 35, 35), ("b", 30, 65), ("c", 8, 73)]),
    (by(_TEXT, _TOTAL, having=_SUM < 35, sort=[_SUM.desc()], limit=1), [("b", 30)]),
    (
        by(_MONTH, _TOTAL, _SUM.previous("month").derived("before"), filter=S.at.last_month()),
        [(_ms("2025-02-01T00:00"), 43, 30)],
    ),
)


class AggregationCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_groups_and_their_order(self, harness: Harness) -> None:
        for table in (TERMS, ELEMENTS, WINDOWS):
            await table.check(harness)

    @case
    async def test_metrics_skip_nulls_and_are_exact_on_integers_and_decimals(self, harness: Harness) -> None:
        for table in (METRICS, EDGES, EXACT):
            await table.check(harness)

    @case
    async def test_periods_are_right_in_any_time_zone(self, harness: Harness) -> None:
        await CALENDAR.check(harness)
