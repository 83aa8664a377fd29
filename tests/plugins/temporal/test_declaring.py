"""Declarations, which need no server."""

from datetime import timedelta

import pytest

from tests.plugins.temporal.runs import orders_of
from tests.plugins.temporal.shop import Line, never_called
from wowquery import ModelError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client": None}, "give a Temporal Client, an address"),
        ({"namespace": "shop"}, "namespace goes with an address"),
        ({"cls": Line}, "give a class with @workflow.defn"),
        ({"tenant": "Tenant` OR `x"}, "not the name of a search attribute"),
        ({"tenant": lambda run: "acme"}, "not the name of a search attribute"),
        ({"tenant": "TaskQueue"}, "TaskQueue is a field of Temporal's own"),
        ({"attributes": ["Stage"]}, "must give types by name"),
        ({"attributes": {"Stage": dict}}, r"give one of str, int, float, bool, datetime, list\[str\]"),
        ({"attributes": {"a-b": str, "a.b": str}}, "cannot all name a field"),
        ({"safe": ["sumary"]}, "no query 'sumary'"),
        ({"interval": 1}, "interval must be a timedelta"),
        ({"overlap": timedelta()}, "overlap must be a timedelta above zero"),
        ({"sweep": 0}, "sweep must be"),
        ({"task_queue": ""}, "task_queue must be"),
    ],
)
def test_a_wrong_declaration_names_its_cause(options, message):
    with pytest.raises(ModelError, match=message):
        orders_of(**{"client": never_called} | options)


def test_a_query_of_the_state_is_refused():
    with pytest.raises(ModelError, match="add the query to the workflow there"):
        orders_of(never_called).query(lambda state: state.status)


def test_the_same_declaration_keeps_its_generation_whatever_its_client_and_pace():
    assert orders_of(never_called).fingerprint == orders_of("elsewhere:1", sweep=7).fingerprint
    assert orders_of(never_called).fingerprint != orders_of(never_called, attributes={}).fingerprint
