"""The kit's tests of every filter operator.

Each table has some states by id, then filters with the ids that they match.
"""

from decimal import Decimal
from functools import reduce

from wowquery import F
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.specimens import Card, Cash, Scalars, Specimen, SpecimenLine, Tree, utc, varying
from wowquery.testing.kit.tables import FilterTable

S = F.state

MAP_ENTRY = FilterTable(
    {
        "missing": Specimen(labels={"other": "Ab"}),
        **{
            id: Specimen(labels={"k": value})
            for id, value in {"null": None, "empty": "", "Ab": "Ab", "ab": "ab", "Other": "Other"}.items()
        },
        "newline": Specimen(labels={"k": "Ab\n"}),
    },
    ({"op": "eq", "field": "state.labels.k", "value": None}, "missing null"),
    ({"op": "ne", "field": "state.labels.k", "value": None}, "empty Ab ab Other newline"),
    (S.labels.k.is_null(), "missing null"),
    (S.labels.k.is_not_null(), "empty Ab ab Other newline"),
    (S.labels.k.exists(), "null empty Ab ab Other newline"),
    (S.labels.k.not_exists(), "missing"),
    (S.labels.k == "Ab", "Ab"),
    (S.labels.k != "Ab", "missing null empty ab Other newline"),
    (S.labels.k.not_in(["Ab"]), "missing null empty ab Other newline"),
    (~(S.labels.k == "Ab"), "missing null empty ab Other newline"),
    (S.labels.k.in_(["Ab", "", "none"]), "empty Ab"),
    (S.labels.k.is_empty_string(), "empty"),
    (S.labels.k.is_not_empty_string(), "Ab ab Other newline"),
    (S.labels.k.ends_with("b"), "Ab ab"),
    (~S.labels.k.ends_with("b"), "missing null empty Other newline"),
    (S.labels.k.starts_with("a", ignore_case=True), "Ab ab newline"),
    (S.labels.k < "Other", "empty Ab newline"),
    (S.labels.k.contains(""), "empty Ab ab Other newline"),
    (S.labels.k.ends_with(""), "empty Ab ab Other newline"),
    (S.labels.K.exists(), ""),
)

_NAMES = ["a", "A", "0", "a b", '"', "'", "\\", "$a", "*", "[0]", "é", "\0", "a\0b", "%s", ":a", "?", "_id"]
MAP_NAMES = FilterTable(
    {
        **{f"n{index}": Specimen(labels={name: "v"}) for index, name in enumerate(_NAMES)},
        "unreachable": Specimen(labels={"": "v", "a.b": "v"}),
        "none": Specimen(labels=None),
    },
    *((S.labels[name] == "v", f"n{index}") for index, name in enumerate(_NAMES)),
    *((S.labels[name].exists(), f"n{index}") for index, name in enumerate(_NAMES)),
    (S.labels.is_null(), "none"),
)

SCALAR_LIST = FilterTable(
    varying("tags", null=None, empty=[], x=["x"], xy=["x", "y"], y=["y"]),
    (S.tags == "x", "x xy"),
    (S.tags != "x", "null empty y"),
    (S.tags.is_empty(), "empty"),
    (~S.tags.is_empty(), "null x xy y"),
    (S.tags.is_null(), "null"),
    (S.tags.is_not_null(), "empty x xy y"),
    (S.tags.in_(["x", "y"]), "x xy y"),
    (S.tags.not_in(["y", "z"]), "null empty x"),
    (S.tags.contains_all(["y", "x", "x"]), "xy"),
    (S.tags > "x", "xy y"),
    (S.tags.starts_with("Y", ignore_case=True), "xy y"),
    (S.tags[1] == "y", "xy"),
    (S.tags[0] != "x", "null empty y"),
    (S.tags[1].exists(), "xy"),
    (S.tags[0].is_null(), "null empty"),
)

NUMBER_LIST = FilterTable(
    varying("numbers", apart=[1, 9], within=[5], hole=[None], mixed=[None, 1], empty=[]),
    (S.numbers.between(4, 6), "within"),
    ((S.numbers >= 4) & (S.numbers <= 6), "apart within"),
    (S.numbers != 1, "within hole empty"),
    (S.numbers < 2, "apart mixed"),
    (S.numbers.is_empty(), "empty"),
    (S.numbers[0].exists(), "apart within hole mixed"),
    (S.numbers[0].is_null(), "hole mixed empty"),
    (S.numbers[1] == 1, "mixed"),
)

NULLS = FilterTable(
    varying("number", null=None, one=1, two=2, three=3),
    (S.number < 2, "one"),
    (~(S.number < 2), "null two three"),
    (F.nor(S.number < 2, S.number > 2), "null two"),
    (~((S.number > 1) & (S.number < 3)), "null one three"),
    (~((S.number != 1) & ~(S.number >= 3)), "one three"),
    (~S.number.between(1, 2), "null three"),
    (S.number.between(3, 1), ""),
    ((S.number == 1) | S.number.is_null(), "null one"),
    ((S.number == 1) & (S.number == 2), ""),
    (S.number.in_([1, 2]) & S.number.in_([2, 3]), "two"),
    (S.number.exists(), "null one two three"),
    (S.number == Decimal("2.00"), "two"),
    (S.number > 1.5, "two three"),
    (S.number != 1.5, "null one two three"),
    (S.number.in_(range(2, 1002)), "two three"),
    (F.match_all(), "null one two three"),
    (F.match_none(), ""),
    (~F.match_none(), "null one two three"),
    (F.id("one"), "one"),
    (F.ids(["one", "two", "four"]), "one two"),
    (F.aggregate_id("One"), ""),
    (F.aggregate_ids(["null"]), "null"),
)

EXACT_NUMBERS = FilterTable(
    {
        "odd": Specimen(number=2**53 + 1, numbers=[2**53 + 1], amount=Decimal(f"0.{'3' * 33}4"), real=0.1),
        "even": Specimen(number=2**53, numbers=[2**53], amount=Decimal(f"0.{'3' * 34}"), real=0.1 + 2**-56),
        "hundred": Specimen(amount=Decimal("1E+2"), amounts=[Decimal("1E+2")], real=-0.0),
        "zero": Specimen(amount=Decimal("-0.00"), amounts=[Decimal("0.10")], real=0.0),
    },
    (S.number == 2**53 + 1, "odd"),
    (S.number.in_([2**53]), "even"),
    (S.numbers == 2**53 + 1, "odd"),
    (S.numbers > 2**53, "odd"),
    (S.amount == Decimal(f"0.{'3' * 34}"), "even"),
    (S.amount.between(Decimal(f"0.{'3' * 33}4"), 1), "odd"),
    (S.amount == Decimal("100.00"), "hundred"),
    (S.amount.in_([100, 0]), "hundred zero"),
    (S.amount < 0, ""),
    (S.amounts == 100, "hundred"),
    (S.amounts == Decimal("0.1"), "zero"),
    (S.real == 0.1, "odd"),
    (S.real == 0, "hundred zero"),
    (S.real < 0, ""),
)

_SPECIAL = "b_%.*\\[?^$(+|'\"{"
WILDCARDS = FilterTable(
    {f"n{index}": Specimen(text=f"a{c}", tags=[f"a{c}"]) for index, c in enumerate(_SPECIAL)},
    *(
        (filter, f"n{index}")
        for index, c in enumerate(_SPECIAL)
        for filter in (
            S.text.contains(c),
            S.text.contains(c, ignore_case=True),
            S.text.starts_with(f"a{c}"),
            S.tags.ends_with(c),
        )
    ),
)

CASE_FOLDING = FilterTable(
    varying("text", ecole="École", odos="ΟΔΟΣ", sharp="Straße", kelvin="\u212a", dotted="İ", dotless="ı"),
    (S.text.starts_with("éc", ignore_case=True), "ecole"),
    (S.text.starts_with("éc"), ""),
    (S.text.starts_with("ec", ignore_case=True), ""),
    (S.text.ends_with("ος", ignore_case=True), "odos"),
    (S.text.contains("AẞE", ignore_case=True), "sharp"),
    (S.text.contains("ss", ignore_case=True), ""),
    (S.text.contains("k", ignore_case=True), "kelvin"),
    (S.text.contains("I", ignore_case=True), ""),
    (S.text == "école", ""),
)

_LONG = "".join(chr(0x4E00 + index * index % 20_011) for index in range(10_000))
_AWKWARD = {
    "a": "a",
    "nul": "a\0b",
    "other": "a\0c",
    "control": "a\x01\x02",
    "escape": "a\\u0000b",
    "top": "a\U0010ffff",
    "long": _LONG,
    "longer": f"{_LONG}!",
}
AWKWARD_TEXT = FilterTable(
    {id: Specimen(text=text, labels={"k": text}, tags=[text]) for id, text in _AWKWARD.items()},
    *((field == text, id) for id, text in _AWKWARD.items() for field in (S.text, S.labels.k, S.tags)),
    (S.text.contains("\0"), "nul other"),
    (S.text.contains("\x01"), "control"),
    (S.text.ends_with("\x02"), "control"),
    (S.text.ends_with("B", ignore_case=True), "nul escape"),
    (S.text.starts_with("a"), "a nul other control escape top"),
    (S.text.starts_with("a\0"), "nul other"),
    (S.text.starts_with("a\U0010ffff"), "top"),
    (S.labels.k.ends_with("\0c"), "other"),
    (S.text.between("a\0", "a\x01"), "nul other"),
    (S.text > _LONG, "longer"),
    (S.text.in_([_LONG, "a\0b"]), "long nul"),
    (S.text.starts_with(_LONG[:5000]), "long longer"),
    (S.text.contains(_LONG[9000:9600]), "long longer"),
    (S.text.ends_with("!"), "longer"),
)

ELEMENTS = FilterTable(
    varying(
        "lines",
        A=[SpecimenLine(text="x", number=5)],
        B=[SpecimenLine(text="x", number=1, tags=["t"]), SpecimenLine(text="y", number=5, tags=[])],
        C=[],
        D=[SpecimenLine(parts=[Scalars(text="p", number=1), Scalars(text="q", number=2)])],
        null=None,
    ),
    (S.lines.element_match((F.text != "x") & F.text.is_not_null()), "B"),
    (S.lines.element_match(F.text != "x"), "B D"),
    (S.lines.element_match((F.text == "x") & (F.number == 5)), "A"),
    (S.lines.element_match(F.text == "x") & S.lines.element_match(F.number == 5), "A B"),
    (S.lines.element_match((F.text == "y") | (F.number == 1)), "B"),
    (~S.lines.element_match(F.text == "x"), "C D null"),
    (~S.lines.element_match(F.text != "x"), "A C null"),
    (S.lines.element_match(F.match_all()), "A B D"),
    (S.lines.element_match(F.text.is_null()), "D"),
    (S.lines.element_match((F.tags == "t") & (F.number == 5)), ""),
    (S.lines.element_match(F.tags.is_empty()), "B"),
    (S.lines.element_match(F.tags.is_null()), "A D"),
    (S.lines.element_match(F.parts.element_match((F.text == "p") & (F.number == 1))), "D"),
    (S.lines.element_match(F.parts.element_match((F.text == "p") & (F.number == 2))), ""),
    (S.lines.element_match(F.parts[1].number == 2), "D"),
    (S.lines.is_empty(), "C"),
    (S.lines[0].number == 5, "A"),
    (S.lines[1].text != "y", "A C D null"),
    (S.lines[1].exists(), "B"),
)

UNIONS = FilterTable(
    {
        "int": Specimen(mixed=1, payment=Card(number=7), inner=Scalars(number=1), blob=b"\0\xff"),
        "text": Specimen(mixed="1", payment=Card(), inner=Scalars(), tree=Tree("a", Tree("b", Tree("c")))),
        "big": Specimen(mixed=20, payment=Cash(amount=Decimal(7)), tree=Tree("a", children=[Tree("c")])),
        "null": Specimen(),
    },
    (S.mixed == 1, "int"),
    (S.mixed == "1", "text"),
    (S.mixed != 1, "text big null"),
    (S.mixed > 0, "int big"),
    (S.mixed.in_([20, "1"]), "text big"),
    (S.mixed.starts_with("1"), "text"),
    (S.mixed.is_null(), "null"),
    (S.payment.kind == "card", "int text"),
    (S.payment.number == 7, "int"),
    (S.payment.number.exists(), "int text"),
    (S.payment.number.is_null(), "text big null"),
    (S.payment.is_null(), "null"),
    (S.inner.is_null(), "big null"),
    (S.inner.number.is_null(), "text big null"),
    (S.inner.number.exists(), "int text"),
    (S.inner.number != 1, "text big null"),
    (S.tree.parent.parent.name == "c", "text"),
    (S.tree.children.element_match(F.name == "c"), "big"),
)

EXPRESSIONS = FilterTable(
    {
        "half": Specimen(
            number=7, divisor=2, amount=Decimal("0.5"), lines=[SpecimenLine(number=3, real=0.5)]
        ),
        "zero": Specimen(number=4, divisor=0, real=1e308, lines=[SpecimenLine(number=1, real=9.0)]),
        "null": Specimen(divisor=1, real=1e-308, at=utc("2025-01-01T00:00"), until=utc("2025-01-02T12:00")),
        "huge": Specimen(number=2**63 - 1, divisor=2**63 - 1),
    },
    (S.number / S.divisor == 3.5, "half"),
    (S.number / S.divisor != 3.5, "huge"),
    (~(S.number / S.divisor > 0), "zero null"),
    (S.number * S.divisor > 1e37, "huge"),
    (S.number + S.amount >= 7.5, "half"),
    (10 - S.number < 4, "half huge"),
    (S.real * 10 > 0, "null"),
    (S.real * S.real == 0, "null"),
    (F.date_diff(S.at, S.until, "day") == 1.5, "null"),
    (F.date_diff(S.until, S.at, "minute") <= -2160, "null"),
    (S.lines.element_match(F.number * F.real < 2), "half"),
)

_THOUSAND = [str(number) for number in range(1000)]
LARGEST = FilterTable(
    {"all": Specimen(tags=_THOUSAND, number=0), "most": Specimen(tags=_THOUSAND[1:], number=99)},
    (S.tags.contains_all(_THOUSAND), "all"),
    (S.tags.not_in(["0", *(f"-{text}" for text in _THOUSAND[1:])]), "most"),
    (F.any(*(S.number == number for number in range(1, 128))), "most"),
    (reduce(lambda inner, step: ~((S.number == -step) | inner), range(1, 22), S.number == 0), "most"),
)


class FilterCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_the_largest_filters_that_the_default_budget_allows_run(self, harness: Harness) -> None:
        await LARGEST.check(harness)

    @case
    async def test_null_and_missing_values_follow_two_valued_logic(self, harness: Harness) -> None:
        for table in (NULLS, MAP_ENTRY, UNIONS):
            await table.check(harness)

    @case
    async def test_lists_match_by_their_elements(self, harness: Harness) -> None:
        for table in (SCALAR_LIST, NUMBER_LIST, ELEMENTS):
            await table.check(harness)

    @case
    async def test_text_is_only_ever_text(self, harness: Harness) -> None:
        for table in (WILDCARDS, CASE_FOLDING, AWKWARD_TEXT, MAP_NAMES):
            await table.check(harness)

    @case
    async def test_numbers_and_expressions_are_compared(self, harness: Harness) -> None:
        for table in (EXACT_NUMBERS, EXPRESSIONS):
            await table.check(harness)
