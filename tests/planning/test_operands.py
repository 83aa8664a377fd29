import operator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gateway.shop import Order, Status, everything, ids, refused, shop
from wowquery import F
from wowquery.model.schema.keys import decimal_fits
from wowquery.model.schema.shapes import Scalar
from wowquery.planning.operands import bracket

OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
HELD = {
    "items": [-(2**63), -3, 0, 2, 3, 2**53, 2**53 + 1, 2**63 - 1],
    "weight": [-1.7976931348623157e308, 0.0, 5e-324, 0.1, 0.30000000000000004, 2.5, 2.0**53],
    "total": [Decimal(each) for each in ["-10", "0", "0.1", "1", "1." + "0" * 32 + "1", "1E+6000"]],
}
OPERANDS = [
    *[2, 2.5, -2.5, 0.1, 2**53 + 1, 2**63, -(2**63) - 1, 10**350],
    *map(Decimal, ["2.00", "0.1", "0.3", "1." + "0" * 40 + "1", "1." + "0" * 40, "1E+6190", "-1E+6190"]),
    *map(Decimal, ["1E-6190", "0.10000000000000000001"]),
]


def written(number):
    return Fraction(repr(number)) if isinstance(number, float) else Fraction(number)


@pytest.mark.parametrize("name", HELD)
async def test_numbers_of_any_type_and_size_compare_exactly(name):
    values = {f"o{index}": value for index, value in enumerate(HELD[name])}
    async with shop({id: Order(**{name: value}) for id, value in values.items()}) as plane:
        for operand in OPERANDS:
            for compare in OPERATORS:
                expected = [id for id, value in values.items() if compare(written(value), written(operand))]
                assert ids(await everything(plane).list(compare(F.state[name], operand))) == expected
        equal = [id for id, value in values.items() if written(value) in map(written, OPERANDS)]
        assert ids(await everything(plane).list(F.state[name].in_(OPERANDS))) == equal


@given(st.decimals(allow_nan=False, allow_infinity=False), st.integers(-7000, 7000))
def test_a_decimal_lies_between_keys_that_every_store_holds(digits, exponent):
    number = Decimal((*digits.as_tuple()[:2], exponent))
    below, above = bracket(Scalar("decimal"), number)
    assert below is None or (below <= number and decimal_fits(below))
    assert above is None or (above >= number and decimal_fits(above))


@pytest.mark.parametrize("type", ["integer", "float", "decimal", "instant"])
def test_a_vast_exponent_is_never_written_out(type):
    assert bracket(Scalar(type), Decimal("1E+999999999"))[1] is None
    assert bracket(Scalar(type), Decimal("1E-999999999"))[0] == 0


MOMENT = datetime(2025, 1, 31, 12, tzinfo=UTC)
TOKEN = UUID("abcdef00-0000-0000-0000-000000000001")
FULL = Order(
    Status.PAID,
    token=TOKEN,
    placed=MOMENT,
    due=date(2025, 1, 31),
    opens=time(9, 30),
    takes=timedelta(seconds=90),
    seen=int(MOMENT.timestamp()),
    reference=7,
)


@pytest.mark.parametrize(
    "condition",
    [
        F.state.status == Status.PAID,
        F.state.status == "PAID",
        F.state.token == str(TOKEN).upper(),
        F.state.placed == "2025-01-31T13:00:00+01:00",
        F.state.placed == "2025-01-31T12:00:00",
        F.state.placed == MOMENT.astimezone(timezone(timedelta(hours=-5))),
        F.state.placed == int(MOMENT.timestamp()) * 1000,
        F.state.placed.between(
            date(2025, 1, 31), Decimal(int(MOMENT.timestamp()) * 1000) + Decimal("0.0001")
        ),
        F.state.due == "2025-01-31",
        F.state.opens == "09:30",
        F.state.takes == "PT90S",
        F.state.seen == MOMENT,
        F.state.seen == "2025-01-31T12:00:00Z",
        F.state.seen > MOMENT - timedelta(microseconds=1),
        F.state.reference == 7,
        F.state.reference.in_([7, "x"]),
        F.state.reference > 6.5,
    ],
)
async def test_each_type_takes_its_python_and_its_json_forms(condition):
    async with shop({"full": FULL, "bare": Order(reference="7")}) as plane:
        assert ids(await everything(plane).list(condition)) == ["full"]


@pytest.mark.parametrize(
    ("condition", "saying"),
    [
        (F.state.items == "2", "'2' does not suit state.items: give a number"),
        (F.state.items == True, "give a number"),  # noqa: E712
        (F.state.gift == 1, "give true or false"),
        (F.state.note == 5, "give text"),
        (F.state.status == "PAYED", "one of 'OPEN', 'PAID'"),
        (F.state.status.in_(["PAID", "PAYED"]), "'PAYED'"),
        (F.state.due == MOMENT, "give a date"),
        (F.state.placed > "yesterday", "ISO 8601"),
        (F.state.takes == "90", "duration"),
        (F.state.token == "x", "a UUID"),
        (F.state.items.between(1, "x"), "upperBound"),
        (F.state.items.between("x", 1), "lowerBound"),
        (F.state.items.contains("1"), "contains needs text"),
        (F.state.note.today(), "today needs a datetime"),
        (F.state.note.is_empty(), "needs a list"),
        (F.state.note.contains_all(["a"]), "needs a list"),
        (F.state.lines == "x", "use element-match"),
        (F.state.extra == 1, "no value that can be compared"),
        (F.state.note + 1 > 2, "needs a number"),
        (F.state.items * Decimal("1E+400") > 2, "too large"),
        (F.state.placed.recent_days(10**9), "years 1 to 9999"),
    ],
)
async def test_an_operand_that_does_not_suit_is_refused(condition, saying):
    async with shop() as plane:
        with refused("value-mismatch", saying=saying):
            await everything(plane).list(condition)
