import copy
import operator
import pickle
from functools import reduce

import pytest

from tests.language.documents import FILTERS, GROUPS, HAVINGS, METRICS
from wowquery import F, to_document
from wowquery.errors import MalformedQuery
from wowquery.language.builder.fields import FieldPath
from wowquery.language.builder.root import QueryBuilder
from wowquery.language.filters import Comparison


@pytest.mark.parametrize(("built", "document"), [*FILTERS, *GROUPS, *METRICS, *HAVINGS])
def test_a_builder_gives_its_json_form(built, document):
    assert to_document(built) == document


def test_paths_are_spelt_by_attribute_or_item():
    assert F.state.lines[0].sku.asc() == F["state.lines.0.sku"].asc() == F.state["lines.0"]["sku"].asc()


@pytest.mark.parametrize(
    "name", sorted({name for name in (*dir(FieldPath), *dir(QueryBuilder)) if name[0] != "_"})
)
def test_a_field_may_be_named_like_a_builder(name):
    assert (getattr(F.state, name) == 1) == Comparison("eq", f"state.{name}", 1)
    assert (getattr(F, name).inner == 1) == Comparison("eq", f"{name}.inner", 1)
    assert getattr(F.state, name).desc().field == f"state.{name}"


def test_empty_lists_keep_their_meaning():
    assert F.a.in_([]) == F.ids([]) == F.any() == F.match_none()
    assert F.a.not_in([]) == F.a.contains_all([]) == F.all() == F.nor() == F.match_all()


def test_negating_twice_gives_the_filter_back():
    either = (F.a == 1) | (F.b == 2)
    assert ~~either == either
    assert ~~(F.a == 1) == (F.a == 1)
    assert ~F.nor(~either) == ~either


@pytest.mark.parametrize(("join", "combine"), [(operator.and_, F.all), (operator.or_, F.any)])
def test_a_long_chain_is_flat(join, combine):
    filters = tuple(F.a == number for number in range(20_000))
    chained = reduce(join, filters)
    assert tuple(chained.operands) == filters
    assert chained == combine(*filters)
    assert hash(chained) == hash(combine(*filters))


def test_branches_of_one_chain_do_not_see_each_other():
    stem = reduce(operator.and_, (F.a == number for number in range(100)))
    left, right, doubled = stem & (F.b == 1), stem & (F.c == 1), stem & stem
    assert [len(each.operands) for each in (stem, left, right, doubled)] == [100, 101, 101, 200]
    assert [each.operands[-1].field for each in (stem, left, right)] == ["a", "b", "c"]


def test_filters_and_fields_can_be_copied_and_pickled():
    node = (F.a == 1) & F.b.in_([1])
    assert pickle.loads(pickle.dumps(node)) == copy.deepcopy(node) == node
    assert copy.deepcopy(F.state.a).asc() == F.state.a.asc()


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda: (F.a == 1) and (F.b == 1), "write &"),
        (lambda: 1 < F.a < 2, "between"),
        (lambda: F.a in [1, 2], "neither true nor false"),
        (lambda: "x" in F.a, "contains"),
        (lambda: F.a == None, "is_null"),  # noqa: E711
        (lambda: F.a == 1 & F.b == 2, "parentheses"),
        (lambda: (F.a == 1) & F.b, "only filters"),
        (lambda: F.all([F.a == 1]), "only filters"),
        (lambda: ~F.paid, "not a filter"),
        (lambda: F.a > F.b, r"\(F.a - F.b\) > 0"),
        (lambda: F.a.in_("abc"), "brackets"),
        (lambda: list(F.a), "brackets"),
        (lambda: F.a.startswith("x"), "starts_with"),
        (lambda: (F.a + 1).sum(), "needs an alias"),
        (lambda: (F.metric_ref("n") > 1) & (F.a == 1), "metric_ref"),
        (lambda: (F.metric_ref("n") > 1) or None, "neither true nor false"),
    ],
)
def test_a_slip_that_would_lose_a_condition_is_refused(mistake, hint):
    with pytest.raises(TypeError, match=hint) as caught:
        mistake()
    assert isinstance(caught.value, MalformedQuery)


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda: F.a == [1], "not an array"),
        (lambda: F.a == float("nan"), "finite"),
        (lambda: F.a == "\ud800", "surrogate"),
        (lambda: F.a.in_([1, None]), "is-null"),
        (lambda: F.a.today("Europe/Pari"), "Europe/Paris"),
        (lambda: F.a.recent_days(0), "at least 1"),
        (lambda: F.a.date_histogram("monthly"), "'month'"),
        (lambda: F.a.histogram(0), "above 0"),
        (lambda: F.a.percentile(101), "at most 100"),
        (lambda: F.a + "1", "a number"),
        (lambda: F.tenant_id(None), "an id"),
        (lambda: F[""], "empty"),
    ],
)
def test_arguments_are_held_to_the_rules_of_the_json_form(mistake, hint):
    with pytest.raises(MalformedQuery, match=hint):
        mistake()
