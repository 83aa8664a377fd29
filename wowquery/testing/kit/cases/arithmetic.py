"""The kit's tests of exact arithmetic, the digits of its results, and floats at the ends of their range."""

import math
import sys
from collections.abc import Sequence
from decimal import Decimal as D
from fractions import Fraction
from functools import reduce
from operator import mul
from random import Random
from statistics import pvariance
from typing import Any

from wowquery import Commit, F
from wowquery.model.codec.exact import EXACT
from wowquery.testing.kit.harness import Harness, case, outcome
from wowquery.testing.kit.specimens import Became, Scalars, Specimen, SpecimenLine, specimens
from wowquery.testing.kit.tables import (
    TOO_MANY_DIGITS,
    AggregateArguments,
    AggregationTable,
    Approximately,
    FilterTable,
    by,
    same_digits,
    tuples,
)

S = F.state
_LINES = S.lines.elements()
_total, _paid = S.amount, S.inner.amount
_due = _total - _paid
_SUM, _COUNT = F.metric_ref("sum"), F.metric_ref("count")
_MAX, _LEAST = sys.float_info.max, 5e-324


def _bill(text: str, total: str, paid: str | None, number: int) -> Specimen:
    inner = None if paid is None else Scalars(amount=D(paid))
    return Specimen(
        text=text,
        amount=D(total),
        inner=inner,
        number=number,
        lines=[SpecimenLine(amount=D(total), number=number)],
    )


def _rows(*rows: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [tuple(map(same_digits, row)) for row in rows]


_BILLS = {
    "dime": _bill("a", "1000.10", "1000", 3),
    "ten": _bill("a", "20.3", "10.200", 1),
    "tenth": _bill("b", "0.3", "0.2", 7),
    "over": _bill("b", "1E+2", "100.005", -2),
    "open": _bill("c", "5", None, 0),
}

MONEY_FILTERS = FilterTable(
    _BILLS,
    (_due == D("0.10"), "dime tenth"),
    (_due == 0.1, "dime tenth"),
    (_due != 0.1, "ten over"),
    (~(_due == 0.1), "ten over open"),
    (_due > 0.1, "ten"),
    (_due <= D("0.1"), "dime tenth over"),
    (_due == D("0.1000000001"), ""),
    (_due < D(f"0.1{'0' * 50}1"), "dime tenth over"),
    (_due >= D(f"0.1{'0' * 50}1"), "ten"),
    (_due > D("-1E+400"), "dime ten tenth over"),
    (_due < D("1E-6000"), "over"),
    (_total * 3 == 0.9, "tenth"),
    (_total * 1.1 == D("22.33"), "ten"),
    (_total * S.number - _paid == 1.9, "tenth"),
    (S.number * 0.1 == 0.3, "dime"),
    (S.number * 2 > 5.5, "dime tenth"),
    (_due / 2 == 0.05, "dime tenth"),
    (S.lines.element_match(F.amount * F.number == 2.1), "tenth"),
)

MONEY = AggregationTable(
    list(_BILLS.values()),
    (by(_due.sum("sum"), _due.min("min"), _due.max("max")), _rows((D("10.295"), D("-0.005"), D("10.10")))),
    (by(_due.percentile(50, "p"), _due.distinct_count("n"), _due.avg("avg")), _rows((D("0.10"), 3, 2.57375))),
    (by((_total * _paid).sum("sum")), _rows((D("1010307.62"),))),
    (by((_total * S.number * (1 - _paid)).sum("sum")), _rows((D("-2977683.78"),))),
    (by((_total * 1.19).sum("gross"), (S.number * 2 - 1).sum("whole")), _rows((D("1339.583"), 13))),
    (by(F.constant(0.1).sum("tenths"), F.constant(2).sum("twos")), _rows((D("0.50"), 10))),
    (by((_due / 2).max("half"), (S.number / 1).sum("sum")), _rows((5.05, 9.0))),
    (by((F.amount * F.number).sum("sum"), elements=[_LINES]), _rows((D("2822.70"),))),
    (by(_due.terms("due")), _rows((None, 1), (D("-0.005"), 1), (D("0.10"), 2), (D("10.10"), 1))),
    (by(_due.terms("due", missing_key=0.1)), _rows((D("-0.005"), 1), (D("0.10"), 3), (D("10.10"), 1))),
    (by(_due.terms("due", missing_key=1e-9), filter=S.text == "c"), _rows((D("1E-9"), 1))),
    (by(_due.histogram(0.1, "due")), _rows((None, 1), (D("-0.10"), 1), (D("0.10"), 2), (D("10.10"), 1))),
    (by((S.number * 3).histogram(10, "n")), _rows((-10, 1), (0, 3), (20, 1))),
    (
        by(S.text.terms(), _due.sum("sum"), sort=[_SUM.desc()], limit=2),
        _rows(("a", D("10.20")), ("b", D("0.095"))),
    ),
    (
        by(
            S.text.terms(),
            _due.sum("sum"),
            F.count(),
            (_SUM * 3 - 0.1).derived("less"),
            (_COUNT * 2 - _COUNT.total()).derived("whole"),
            (_SUM.total() - _SUM.running("text")).derived("left"),
            (_SUM / _COUNT).derived("each"),
            having=F.metric_ref("less").in_([30.5, 0.185]),
            sort=[F.less.asc()],
        ),
        _rows(
            ("b", D("0.095"), 2, D("0.185"), -1, D("0.00"), 0.0475),
            ("a", D("10.20"), 2, D("30.50"), -1, D("0.095"), 5.1),
        ),
    ),
)

SPELLING = AggregationTable(
    [
        Specimen(text="a", amount=D("10.500"), number=1, real=-0.0),
        Specimen(text="a", amount=D("20.5"), number=2),
        Specimen(text="a", amount=D("1E+2"), number=3),
        Specimen(text="b", amount=D("-0.000"), amounts=[D("1E+30"), D("0.1250"), D("1E+100")]),
    ],
    (by(_total.sum(), _total.min(), _total.max()), _rows((D("131.00"), D("0.00"), D("100.00")))),
    (
        by(
            _total.percentile(50),
            _total.any(),
            _total.first(order_by=S.number),
            _total.last(order_by=S.number),
        ),
        _rows((D("10.50"), D("0.00"), D("10.50"), D("100.00"))),
    ),
    (by(_total.terms()), _rows((D("0.00"), 1), (D("10.50"), 1), (D("20.50"), 1), (D("100.00"), 1))),
    (
        by(S.amounts.terms(missing_key=0)),
        _rows((D("0.00"), 3), (D("0.125"), 1), (D(f"{10**30}.00"), 1), (D("1E+100"), 1)),
    ),
    (by(_total.histogram(D("1E+2"))), _rows((D("0.00"), 3), (D("100.00"), 1))),
    (by(S.number.histogram(2.5)), _rows((None, 1), (D("0.00"), 2), (D("2.50"), 1))),
    (by(S.real.min(), S.real.sum(), (S.real * -1).max("turned")), _rows((0.0, 0.0, 0.0))),
)

LARGE_AMOUNTS = AggregationTable(
    [_bill("a", "98765432101.23", "0.0825", 1), _bill("b", "98765432101.234567", "1.083456", 1)],
    (by((_total * _paid).sum("sum"), filter=S.text == "a"), _rows((D("8148148148.351475"),))),
    (by((_total * _paid).max("max")), _rows((D("107008000002.675199023552"),))),
    (by((_total / 1).terms("float")), _rows((98765432101.23, 1), (98765432101.234567, 1))),
)

_WIDE = {"odd": 2**53 + 1, "most": 2**63 - 1, "least": -(2**63)}
_WIDE_STATES = {id: Specimen(number=number, divisor=3) for id, number in _WIDE.items()}
WIDE_FILTERS = FilterTable(
    _WIDE_STATES,
    (S.number + 1 == 2**53 + 2, "odd"),
    (S.number - 1 == 2**53 + 1, ""),
    (S.number + 1 == 2**63, "most"),
    (S.number * S.divisor < 1 - 3 * 2**63, "least"),
    (S.number * 4 - S.number * 4 + 1 == 1, "odd most least"),
)
WIDE = AggregationTable(
    list(_WIDE_STATES.values()),
    (by((S.number * S.divisor).sum("sum"), (S.number - 1).min("min")), _rows((3 * 2**53, -(2**63) - 1))),
    (by((S.number + 2**64).terms("key")), _rows(*((each + 2**64, 1) for each in sorted(_WIDE.values())))),
    (by(S.number.max("sum"), (_SUM * _SUM + 1).derived("square")), _rows((2**63 - 1, (2**63 - 1) ** 2 + 1))),
)


def _floats(**groups: Sequence[float]) -> list[Specimen]:
    return [
        Specimen(text=text, real=x, lines=[SpecimenLine(text=text, real=x)])
        for text, own in groups.items()
        for x in own
    ]


_RANGE = _floats(
    apart=[_MAX, -_MAX],
    back=[_MAX, _MAX, -_MAX, -_MAX, _MAX],
    close=[1e15 + 0.125, 1e15 + 0.25, 1e15 + 0.75],
    equal=[0.1] * 3,
    huge=[_MAX, _MAX],
    tiny=[_LEAST, 2 * _LEAST],
    wide=[1e154, -1e154] * 2,
)
_SUMS_AND_VARIANCES = [
    ("apart", 0, None),
    ("back", _MAX, None),
    ("close", Approximately(3e15), Approximately(7 / 96)),
    ("equal", Approximately(0.3), 0),
    ("huge", None, 0),
    ("tiny", 3 * _LEAST, 0),
    ("wide", 0, Approximately(1e308)),
]
FLOAT_RANGE = AggregationTable(
    _RANGE,
    (by(S.text.terms(), S.real.sum(), S.real.variance()), _SUMS_AND_VARIANCES),
    (by(F.text.terms(), F.real.sum(), F.real.variance(), elements=[_LINES]), _SUMS_AND_VARIANCES),
    *((by(S.real.sum(), filter=S.text == text), [(total,)]) for text, total, _ in _SUMS_AND_VARIANCES),
    *((by(S.real.variance(), filter=S.text == text), [(spread,)]) for text, _, spread in _SUMS_AND_VARIANCES),
    (by(S.text.terms(), S.real.sum("sum"), sort=[_SUM.desc()], limit=1), [("back", _MAX)]),
    (by((S.real / 2).terms("half"), filter=S.text == "tiny"), [(0, 1), (_LEAST, 1)]),
    (by((S.real * 0.25).max("less"), (S.real * 0.75).min("more"), filter=S.text == "tiny"), [(0, _LEAST)]),
    (
        by((S.real + 2.0**970).max("over"), (S.real + 2.0**969).max("under"), filter=S.text == "huge"),
        [(None, _MAX)],
    ),
    (by(S.real.histogram(2), filter=S.text == "tiny"), [(0, 2)]),
)
FLOAT_RANGE_FILTERS = FilterTable(
    {
        "least": Specimen(real=_LEAST, amount=D("2.48E-324")),
        "ten": Specimen(real=10 * _LEAST, amount=D("2.47E-324")),
        "one": Specimen(real=0.9, amount=D("1.8E+308")),
        "most": Specimen(real=_MAX, amount=D(repr(_MAX))),
    },
    (S.real / 2 > 0.25, "one most"),
    (S.real / 2 == 0, "least"),
    (S.real * 0.05 > 0, "ten one most"),
    (S.real * S.real >= 0, "least ten one"),
    (1 / S.real > 0, "one most"),
    (S.amount / 1 > 0, "least most"),
    (S.amount / 1 == 0, "ten"),
)

_LONG, _FINE = D("9" * 34), D("1E-6000")
_PAST_SOME_LIMITS = [
    (_LONG, D("0.1")),
    (_LONG, _LONG),
    (D("1E+33"), D("1E-33")),
    (D(f"0.{'3' * 28}"), D(f"0.{'7' * 28}")),
    (D("1E+400"), D("1E-400")),
    (D("1E+6000"), _FINE),
    (_FINE, _FINE),
]


async def _exact_or_refused(
    harness: Harness, reader: Any, asked: AggregateArguments, expected: object
) -> None:
    if await outcome(reader.aggregate(**asked)) != TOO_MANY_DIGITS:
        await harness.expect(asked, tuples(reader.aggregate(**asked)), [(expected,)])


class ArithmeticCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_arithmetic_on_decimals_and_integers_is_exact(self, harness: Harness) -> None:
        for table in (MONEY_FILTERS, MONEY, LARGE_AMOUNTS, WIDE_FILTERS, WIDE):
            await table.check(harness)

    @case
    async def test_a_number_in_a_group_has_one_spelling(self, harness: Harness) -> None:
        await SPELLING.check(harness)

    @case
    async def test_arithmetic_on_long_numbers_is_exact_or_refused(self, harness: Harness) -> None:
        states = {
            str(n): Specimen(number=n, amount=a, inner=Scalars(amount=b))
            for n, (a, b) in enumerate(_PAST_SOME_LIMITS)
        }
        mine = await harness.seeded(states)
        for number, (a, b) in enumerate(_PAST_SOME_LIMITS):
            product = EXACT.multiply(a, b)
            for formula, result in [
                (_total + _paid - _total, b),
                (_total * _paid, product),
                (_total * _paid * _paid * _total, EXACT.multiply(product, product)),
            ]:
                await _exact_or_refused(
                    harness, mine, by(formula.sum("sum"), filter=S.number == number), result
                )
                await _exact_or_refused(harness, mine, by(filter=(S.number == number) & (formula > 0)), 1)
        power = reduce(mul, [_total + _paid] * 20)
        await harness.expect(power, mine.aggregate(metrics=[power.sum("sum")]), TOO_MANY_DIGITS)

    @case
    async def test_a_record_outside_the_scope_never_causes_a_refusal(self, harness: Harness) -> None:
        plane, amounts = await harness.plane(specimens), {"ann": D("1E-30"), "bob": D("1E+6000")}
        states = {
            owner: Specimen(amount=each, lines=[SpecimenLine(amount=each)]) for owner, each in amounts.items()
        }
        await plane.append_all(
            specimens,
            [
                Commit(owner, [Became(state)], tenant=harness.tenant, owner=owner)
                for owner, state in states.items()
            ],
        )
        ann, bob = (harness.reader(plane, owner=owner).snapshots(specimens) for owner in amounts)
        for asked in (
            by(filter=_total + 1 - _total > 0),
            by(elements=[S.lines.elements(F.amount + 1 - F.amount > 0)]),
        ):
            await harness.expect(asked, tuples(ann.aggregate(**asked)), [(1,)])
            await harness.expect(asked, tuples(bob.aggregate(**asked)), TOO_MANY_DIGITS)

    @case
    async def test_floats_that_overflow_are_null_and_those_that_underflow_are_zero(
        self, harness: Harness
    ) -> None:
        for table in (FLOAT_RANGE, FLOAT_RANGE_FILTERS):
            await table.check(harness)

    @case
    async def test_a_sum_and_a_variance_of_floats_are_within_their_bounds(self, harness: Harness) -> None:
        random = Random(0)
        groups = {
            "cancelling": [1e16, 1.0, -1e16, 0.1],
            "mixed": [random.uniform(-1, 1) * 10 ** random.randint(-9, 9) for _ in range(20)],
            "offset": [9000 + random.gauss(0, 1) for _ in range(20)],
        }
        mine = await harness.seeded({str(n): state for n, state in enumerate(_floats(**groups))})
        for asked in (
            by(S.text.terms(), S.real.sum(), S.real.variance()),
            by(F.text.terms(), F.real.sum(), F.real.variance(), elements=[_LINES]),
        ):
            for text, total, spread in await tuples(mine.aggregate(**asked)):
                own = groups[text]
                error = abs(Fraction(total) - sum(map(Fraction, own)))
                assert error <= len(own) * 2**-52 * math.fsum(map(abs, own)), text
                assert math.isclose(spread, pvariance(own), rel_tol=len(own) * 1e-11), text
