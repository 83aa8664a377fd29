from decimal import Decimal

import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from wowquery_sql.sqlite.numbers import decimal_from, decimal_key, float_from, float_key
from wowquery_sql.stored.layout import document_json
from wowquery_sql.text import escape, successor, unescape

texts = st.text("\0\1\2\3\4\\u0a\U0010ffff", max_size=7)
floats = st.floats(allow_nan=False, allow_infinity=False)
decimals = st.builds(
    lambda digits, power: Decimal(f"{digits}E{power}"),
    st.integers(-(10**34) + 1, 10**34 - 1) | st.integers(-20, 20),
    st.integers(-8, 14) | st.integers(-6000, 6000),
)


@given(texts, texts)
def test_escaped_text_orders_and_matches_as_the_text_does(text, part):
    stored, operand = escape(text), escape(part)
    assert "\0" not in stored
    assert unescape(stored) == text
    assert (stored < operand) == (text < part)
    assert (operand in stored) == (part in text)
    assert stored.endswith(operand) == text.endswith(part)
    assert (operand <= stored and (stored < successor(operand) or not part)) == text.startswith(part)


@given(texts)
@example("\\u0000")
@example("\\\0")
def test_text_in_a_key_document_is_escaped_as_in_a_column(text):
    assert msgspec.json.decode(document_json([text])) == [escape(text)]


@given(decimals, decimals)
@example(Decimal("-1"), Decimal("-1.5"))
@example(Decimal("1.0"), Decimal("1.00"))
@example(Decimal("-0"), Decimal("0E+5"))
def test_decimal_keys_order_as_decimals_do(a, b):
    assert decimal_from(decimal_key(a)) == a
    assert (decimal_key(a) < decimal_key(b), decimal_key(a) == decimal_key(b)) == (a < b, a == b)


@given(floats, floats)
@example(0.0, -0.0)
def test_float_keys_order_as_floats_do(a, b):
    assert float_from(float_key(a)) == a
    assert (float_key(a) < float_key(b), float_key(a) == float_key(b)) == (a < b, a == b)
