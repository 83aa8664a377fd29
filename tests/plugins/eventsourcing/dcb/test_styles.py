"""Each of the library's styles gives the states that the application itself would."""

import random
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated
from uuid import uuid4

import pytest
from eventsourcing.dcb.api import DCBQuery, DCBQueryItem
from eventsourcing.dcb.domain import Selector, Slice
from eventsourcing.domain import event

from tests.accounts import plane_on
from tests.planes import plane_for
from tests.plugins.eventsourcing.dcb.college import (
    Account,
    Audited,
    Bank,
    College,
    Course,
    Joined,
    Rated,
    Roster,
    Student,
    Swapped,
    Write,
    course_ids,
    plane_of,
    project_account,
    rows_of,
    tags,
)
from tests.sources.lists import NO_POLLS
from wowquery import Caller, F, Sensitive
from wowquery_eventsourcing import follow
from wowquery_eventsourcing.left_folds import is_left_fold

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def act(college, chance, courses, students):
    course, student = chance.choice(courses), chance.choice(students)
    match chance.randrange(8):
        case 0:
            courses.append(college.course(campus=chance.choice("ns")))
        case 1:
            students.append(college.student())
        case 2 | 3:
            college.change(course, "move", chance.choice("nse"), chance.choice(["ann", "bob", None]))
        case 4:
            left, joined = chance.sample(courses, 2)
            college.do(Write([student, left, joined], Swapped(student, left, joined)))
        case 5:
            college.do(Write([course, student, f"audit:{chance.random()}"], Audited("fine")))
        case 6:
            college.do(Write([course], Rated(chance.randrange(5), NOON)))
        case _:
            college.enrol(student, course)


async def test_any_history_gives_the_repositorys_objects_across_restarts(college, tmp_path):
    chance = random.Random(19)
    courses, students = [college.course(), college.course()], [college.student()]
    scope = {"tenant": lambda it: it.campus, "owner": lambda it: it.tutor}
    cases = {
        follow(college, Course, name="college.course", ids=tags, **scope): (courses, college.repository.get),
        follow(college, Student, name="college.student", ids=tags): (students, college.repository.get),
        follow(college, Roster, name="college.roster", ids=course_ids, tenant=scope["tenant"]): (
            courses,
            lambda id: college.repository.advance(Roster(id)),
        ),
    }
    for _ in range(2):
        stores = {"main": {"url": f"sqlite:///{tmp_path}/log.db"}}
        async with plane_for(list(cases), stores=stores, query=NO_POLLS) as plane:
            for _ in range(2):
                for _ in range(20):
                    act(college, chance, courses, students)
                for model, (ids, get) in cases.items():
                    rows = await rows_of(plane, model)
                    assert sorted(rows) == sorted(ids)
                    for id, row in rows.items():
                        own = vars(get(id))
                        state = vars((await plane.load(model, id, tenant=row.tenant_id)).state)
                        fields = {*own, *state} - {"id", "last_known_position", "new_decisions"}
                        assert state == {name: own.get(name) for name in fields}
                        assert (row.tenant_id, row.owner_id) == (own.get("campus", "(0)"), own.get("tutor"))
                        if "joins" not in own:
                            events = college.recorder.read(DCBQuery([DCBQueryItem(tags=[id])]))
                            assert row.version == len(list(events))


async def test_history_has_each_decision_with_its_masks_and_its_own_time():
    college = College()
    course, student = college.course(), college.student()
    college.enrol(student, course)
    college.do(Write([student, course], Audited("secret")))
    college.do(Write([course], Rated(4, NOON)))
    students = follow(college, Student, name="college.student", ids=tags)
    courses = follow(college, Course, name="college.course", ids=tags)
    async with plane_of(students, courses) as plane:
        trusted = plane.api.trusted().strong()
        [registered], [joined], [audited] = (
            it.events for it in await trusted.snapshots(students).history(student)
        )
        assert (registered.name, registered.body.phone) == ("college.student.Registered", "******1234")
        assert (await trusted.snapshots(students).get(student)).state.phone == "******1234"
        assert vars(joined.body) == {"student_id": student, "course_id": course}
        assert (audited.name, "secret" in repr(audited)) == ("college.student.Audited", False)
        assert (await trusted.snapshots(courses).get(course)).last_event_time == NOON
        assert (await trusted.snapshots(courses).get(course, version=1)).state.student_ids == []
        assert await trusted.events(courses).count(F["events"].element_match(F["body.stars"] == 4)) == 1
        assert (await plane.api.of(Caller(tenant="(0)")).events(courses).first()).events[0].body is None


async def test_a_state_class_picks_attributes_and_ids_may_read_decisions():
    @dataclass
    class Summary:
        title: Annotated[str, Sensitive(keep_suffix=1)]
        student_ids: tuple[str, ...]

    def ids(event):
        return {event.decision.course_id} if isinstance(event.decision, Course.Registered | Joined) else ()

    college = College()
    college.enrol(student := college.student(), course := college.course())
    async with plane_of(courses := follow(college, Course, name="c.c", state=Summary, ids=ids)) as plane:
        assert (await rows_of(plane, courses))[course].state == Summary("****c", (student,))


class Seats(Slice):
    """Its id need not be a tag, nor text."""

    def __init__(self, room):
        self.room, self.taken = repr(room), 0

    def consistency_boundary(self):
        return [Selector(types=[Audited]), Selector(types=[Joined])]

    @event(Joined)
    def _(self):
        self.taken += 1


@pytest.mark.parametrize("id", [7, uuid4(), "7"], ids=["int", "uuid", "str"])
async def test_a_slice_is_made_from_the_id_as_it_was_given(id):
    college = College()
    college.enrol(college.student(), college.course())
    async with plane_of(seats := follow(college, Seats, name="c.seats", ids=lambda _: [id, id])) as plane:
        [(text, row)] = (await rows_of(plane, seats)).items()
        assert (text, row.version, row.state.taken, row.state.room) == (str(id), 1, 1, repr(id))


async def test_a_slice_without_tags_finds_its_scope_after_a_restart(postgres_environment, tmp_path):
    with closing(College(postgres_environment)) as college:
        seats = follow(college, Seats, name="c.seats", ids=lambda _: [7], owner=lambda it: it.taken)
        for taken in "12":
            college.enrol(college.student(), college.course())
            async with plane_on(tmp_path, seats) as plane:
                assert (await rows_of(plane, seats))["7"].owner_id == taken


async def test_plain_events_are_folded_by_a_projector(environment, tmp_path):
    @dataclass
    class Paid:
        amount: int

    with closing(Bank(environment)) as bank:
        keywords = {"projector": project_account, "events": [Paid], "tenant": lambda it: it.branch}
        accounts = follow(bank, Account, name="bank.account", ids=tags, **keywords)
        bank.write("Opened", "a", "b", "c")
        bank.write("Paid", "a", "b", amount=5)
        async with plane_on(tmp_path, accounts) as plane:
            assert len(await rows_of(plane, accounts)) == 3
        bank.write("account moved", "b", branch="south")
        bank.write("Closed", "c")
        async with plane_on(tmp_path, accounts) as plane:
            rows = await rows_of(plane, accounts)
            assert {id: (it.tenant_id, it.state.amounts) for id, it in rows.items()} == {
                "a": ("north", [-5]),
                "b": ("south", [5]),
            }
            history = await plane.api.trusted(tenant="south").snapshots(accounts).history("b")
            _, [paid], [moved] = (entry.events for entry in history)
            assert (paid.body.amount, moved.name) == (5, "bank.account.account moved")


def test_each_event_is_applied_once_and_not_with_all_before_it():
    for cls in (Course, Roster):
        assert is_left_fold(follow(College(), cls, name="c.c", ids=tags).source.projector)
