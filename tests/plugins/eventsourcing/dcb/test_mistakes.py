"""A mistake in following a DCB application is named, with the way out."""

import subprocess
import sys

import pytest
from eventsourcing.cryptography import AESCipher
from eventsourcing.dcb.api import DCBRecorder
from eventsourcing.postgres import PostgresRecorder

from tests.plugins.eventsourcing.dcb.college import (
    Account,
    Bank,
    College,
    Course,
    Enrolment,
    Roster,
    Write,
    plane_of,
    project_account,
    rows_of,
    tags,
)
from tests.plugins.eventsourcing.shop import Order, Shop
from wowquery import ModelError, NotCaughtUp
from wowquery_eventsourcing import follow


@pytest.mark.parametrize(
    ("app", "cls", "keywords", "told"),
    [
        (College, Course, {"ids": None}, r"ids: .*no streams.*ids=lambda event: event\.tags"),
        (College, Course, {"ids": ["course-1"]}, "ids: give a plain function"),
        (College, Course, {"ids": lambda tags, decision: tags}, "ids: give a plain function"),
        (Shop, Order, {}, "ids: .*only for a DCBApplication"),
        (College, Enrolment, {}, "aggregate_class: .*follow the class of each"),
        (College, Write, {}, r"aggregate_class: .*Write\(id\)"),
        (College, Account, {}, "aggregate_class: .*EnduringObject or Slice, or projector="),
        (College, Account, {"projector": "project"}, "projector: give a function"),
        (College, Course, {"projector": project_account}, "projector: .*leave it out"),
        (College, Course, {"tenant": "campus"}, "tenant: give a function"),
        (Bank, Course, {}, "app: .*MAPPER_TOPIC"),
    ],
)
def test_a_wrong_declaration_is_refused(app, cls, keywords, told):
    with pytest.raises(ModelError, match=told):
        follow(app(), cls, name="college.course", **{"ids": tags} | keywords)


@pytest.mark.parametrize(
    ("ids", "told"),
    [
        (lambda it: it.tags[0], r"returned str: return a list, such as \[id\]"),
        (lambda it: it.data, "returned bytes"),
        (lambda it: None, r"returned None: .*\[\] for none"),
        (lambda it: 7, "returned int"),
        (lambda it: {it.tags[0]: 1}, "returned dict"),
        (lambda it: [None], "listed something that is no id"),
        (lambda it: [""], "listed something that is no id"),
        (lambda it: [it.tags], "listed something that is no id"),
        (lambda it: ["x" * 600], "ids: is 600 bytes long"),
        (lambda it: [it.decision.student_id], r"raised AttributeError on .*Course\.Registered"),
        (lambda it: (tag[999] for tag in it.tags), "raised IndexError"),
        (lambda it: [it.tags[0].removeprefix("course-")], "not among the event's tags.*give whole tags"),
    ],
)
async def test_what_is_no_list_of_ids_stops_the_follower_at_its_event(ids, told):
    college = College()
    college.course()
    async with plane_of(courses := follow(college, Course, name="college.course", ids=ids)) as plane:
        with pytest.raises(NotCaughtUp, match=f"stopped following.*event 1: .*{told}"):
            await rows_of(plane, courses)


async def test_a_projectors_ids_must_be_tags_only_if_it_has_a_scope():
    bank = Bank()
    bank.write("Opened", "account:a")
    keywords = {"name": "bank.account", "ids": lambda it: [it.tags[0][8:]], "projector": project_account}
    async with plane_of(accounts := follow(bank, Account, **keywords)) as plane:
        assert list(await rows_of(plane, accounts)) == ["a"]
    async with plane_of(accounts := follow(bank, Account, **keywords, tenant=lambda it: it.branch)) as plane:
        with pytest.raises(NotCaughtUp, match="not among the event's tags, but tenant, owner and space"):
            await rows_of(plane, accounts)


async def test_a_boundary_that_raises_is_named(monkeypatch):
    college = College()
    college.course()
    monkeypatch.setattr(Roster, "consistency_boundary", lambda self: self.nothing)
    async with plane_of(rosters := follow(college, Roster, name="college.roster", ids=tags)) as plane:
        with pytest.raises(
            NotCaughtUp, match=r"Roster\(id\)\.consistency_boundary\(\) raised AttributeError"
        ):
            await rows_of(plane, rosters)


def test_a_mapper_with_a_cipher_needs_consent():
    college = College()
    college.mapper._sealer = AESCipher({"CIPHER_KEY": AESCipher.create_key(16)})
    with pytest.raises(ModelError, match="allow_plaintext: the application encrypts"):
        follow(college, Course, name="college.course", ids=tags)
    follow(college, Course, name="college.course", ids=tags, allow_plaintext=True)


def test_a_postgresql_recorder_whose_gaps_cannot_be_watched_is_refused():
    class Own(DCBRecorder, PostgresRecorder):
        read = append = subscribe = None

    college = College()
    college.recorder = Own(None)
    with pytest.raises(ModelError, match=r"app: .*Own.*eventsourcing\.dcb\.postgres_tt"):
        follow(college, Course, name="college.course", ids=tags)


@pytest.mark.slow
def test_the_plugin_does_not_load_the_librarys_dcb_package_by_itself():
    check = "import sys, wowquery_eventsourcing; assert 'eventsourcing.dcb' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
