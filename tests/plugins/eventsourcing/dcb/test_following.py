"""What every followed log promises holds for a DCB application's."""

import threading
import traceback
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from eventsourcing.dcb.api import DCBEvent
from eventsourcing.dcb.domain import Tagged, decorated_funcs
from eventsourcing.dcb.msgpack import Decision
from eventsourcing.utils import get_topic

from tests.accounts import plane_on
from tests.plugins.eventsourcing.dcb.college import (
    College,
    Course,
    Joined,
    Roster,
    Write,
    course_ids,
    plane_of,
    rows_of,
    tags,
)
from tests.sources.lists import NO_POLLS
from wowquery import Caller, NotCaughtUp
from wowquery_eventsourcing import follow

SCOPE = {"tenant": lambda course: course.campus, "owner": lambda course: course.tutor}


def courses_of(college, ids=tags, **keywords):
    return follow(college, Course, name="college.course", ids=ids, **keywords)


async def scopes(plane, model):
    return {id: (it.tenant_id, it.owner_id, it.version) for id, it in (await rows_of(plane, model)).items()}


async def test_a_course_leaves_its_tenant_with_its_history():
    college = College()
    course, courses = college.course(), courses_of(college, **SCOPE, space=lambda it: it.title)
    async with plane_of(courses) as plane:

        async def seen_by(**caller):
            return len(await plane.api.of(Caller(**caller)).strong().snapshots(courses).history(course))

        assert await seen_by(tenant="north", owner="ann", space="Logic") == 1
        college.change(course, "move", "south", "bob")
        assert await seen_by(tenant="north") == await seen_by(tenant="south", owner="ann") == 0
        assert await seen_by(tenant="south", space="Art") == 0
        assert await seen_by(tenant="south", owner="bob") == 2


async def test_two_followers_that_take_turns_agree_on_the_scope(tmp_path):
    college = College()
    course, courses = college.course(), courses_of(college, **SCOPE)
    async with (
        plane_on(tmp_path, courses, query=NO_POLLS) as one,
        plane_on(tmp_path, courses, query=NO_POLLS) as other,
    ):
        for turn in range(3):
            college.change(course, "move", f"campus-{turn}", "bob")
            await rows_of(one, courses)
            college.enrol(college.student(), course)
            assert await scopes(other, courses) == {course: (f"campus-{turn}", "bob", 3 + 2 * turn)}


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ({"data": b"secret"}, r"the mapper raised .*college:Joined"),
        ({"type": "gone:Joined"}, "gone:Joined"),
    ],
    ids=["body", "class"],
)
async def test_an_unreadable_event_sets_aside_only_its_own_aggregates(damage, named):
    college = College()
    bad, good, student = college.course(), college.course(), college.student()
    joined = college.mapper.to_dcb_event(Tagged([bad], Joined(student, bad)))
    college.recorder.append([replace(joined, **damage), replace(joined, tags=[student, "new"], **damage)])
    college.enrol(college.student(), good)
    async with plane_of(courses := courses_of(college)) as plane:
        with pytest.raises(NotCaughtUp, match=f"set aside.*version 2.*{named}") as caught:
            await rows_of(plane, courses)
        assert "secret" not in str(caught.value)
        assert (await plane.load(courses, good)).version == 2


@pytest.mark.parametrize("damage", [{"type": "gone:Made"}, {"data": b"?"}], ids=["class", "body"])
async def test_an_unreadable_first_event_is_not_passed_over(damage):
    college = College()
    [first] = Course(title="Art", campus="north", tutor=None).collect_events()
    college.recorder.append([replace(college.mapper.to_dcb_event(first), **damage)])
    async with plane_of(courses := courses_of(college)) as plane:
        with pytest.raises(NotCaughtUp, match=r"set aside.*version 1"):
            await rows_of(plane, courses)


async def test_a_handler_that_raises_is_named_and_a_rebuild_finds_the_scope(monkeypatch):
    college = College()
    course, courses = college.course(), courses_of(college, **SCOPE)
    college.change(course, "move", "south", "bob")
    monkeypatch.setitem(decorated_funcs, (Course, Course.Moved), lambda self: 1 / 0)
    async with plane_of(courses) as plane:
        with pytest.raises(NotCaughtUp, match="lacks its scope"):
            await rows_of(plane, courses)
        async with plane_of(unscoped := courses_of(college)) as other:
            with pytest.raises(NotCaughtUp, match="applying Moved raised ZeroDivisionError"):
                await rows_of(other, unscoped)
        monkeypatch.undo()
        await plane.rebuild(courses)
        assert await scopes(plane, courses) == {course: ("south", "bob", 2)}


async def test_an_unknown_decision_that_applies_itself_is_refused(monkeypatch):
    class Starred(Decision):
        stars: int

        def apply(self, course):
            course.stars = self.stars

    college = College()
    course = college.course()
    college.do(Write([course], Starred(3)))
    async with plane_of(courses := courses_of(college)) as plane:
        with pytest.raises(NotCaughtUp, match=r"Starred was not known.*events="):
            await rows_of(plane, courses)
    async with plane_of(courses := courses_of(college, events=[Starred])) as plane:
        assert (await rows_of(plane, courses))[course].state.stars == 3


async def test_an_event_that_ids_cannot_decode_stops_the_follower_and_is_not_quoted(caplog):
    college = College()
    college.recorder.append([DCBEvent(get_topic(Joined), b"\x81\xaastudent_id\xa6secret", ["x"])])
    async with plane_of(courses := courses_of(college, lambda it: [it.decision.course_id])) as plane:
        with pytest.raises(NotCaughtUp, match=r"event 1: .*ids needs its decision.*go by its tags") as caught:
            await rows_of(plane, courses)
    assert "secret" not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def test_other_ids_have_the_log_reimported_but_for_erasures(tmp_path, no_notice):
    college = College()
    course, erased = college.course(), college.course()
    college.enrol(college.student(), course)

    async def versions(ids, erases=False):
        async with plane_on(tmp_path, courses := courses_of(college, ids), query=NO_POLLS) as plane:
            if erases:
                await plane.erase(courses, erased)
            college.enrol(college.student(), erased)
            rows = await rows_of(plane, courses)
            return {id: it.version for id, it in rows.items()}, (await plane.status())[courses.name].position

    first = await versions(tags, erases=True)
    assert first[0] == {course: 2}
    assert await versions(course_ids) == first
    assert (await versions(lambda it: it.tags if len(it.tags) == 1 else []))[0] == {course: 2}
    assert (await versions(lambda it: []))[0] == {}
    assert (await versions(tags))[0] == {course: 2}


async def test_an_object_gets_the_events_with_its_tag_that_ids_leaves_out(tmp_path):
    def northern(event):
        is_first = isinstance(event.decision, Course.Registered)
        return event.tags if is_first and event.decision.campus == "north" else []

    college = College()
    course, other = college.course(), college.course(campus="south")
    for tutor in ("bob", "eve"):
        for id in (course, other):
            college.enrol(college.student(), id)
            college.change(id, "move", "east", tutor)
        async with plane_on(tmp_path, courses := courses_of(college, northern, **SCOPE)) as plane:
            [row] = (await rows_of(plane, courses)).values()
        assert (row.owner_id, row.state.student_ids) == (tutor, college.repository.get(course).student_ids)


async def test_a_change_to_a_handler_that_a_later_one_hides_is_noticed(tmp_path, monkeypatch, no_notice):
    college = College()
    college.enrol(college.student(), course := college.course())

    async def seen():
        courses = courses_of(college, owner=lambda it: len(it.student_ids))
        async with plane_on(tmp_path, courses, query=NO_POLLS) as plane:
            row = (await rows_of(plane, courses))[course]
            return row.owner_id, len(row.state.student_ids)

    assert await seen() == ("1", 1)
    monkeypatch.setitem(decorated_funcs, (Course, Joined), lambda self: self.student_ids.extend("ab"))
    assert await seen() == ("2", 2)


async def test_a_poll_reads_only_what_is_new_and_off_the_loop(college, monkeypatch):
    course, courses, read = college.course(), courses_of(college, **SCOPE), type(college.recorder).read
    for _ in range(20):
        college.enrol(college.student(), course)
    reads = []

    def noting(recorder, query=None, *, after=None, limit=None):
        if threading.current_thread() is not threading.main_thread():
            reads.append((query, after))
        return read(recorder, query, after=after, limit=limit)

    monkeypatch.setattr(type(college.recorder), "read", noting)
    async with plane_of(courses) as plane:
        await rows_of(plane, courses)
        assert not any(query for query, _ in reads)
        reads.clear()
        college.enrol(college.student(), course)
        assert await scopes(plane, courses) == {course: ("north", "ann", 22)}
    assert all(query is None and after >= 40 for query, after in reads)
    assert bool(reads) is not hasattr(college.recorder, "events")


@pytest.fixture
def on_postgresql(postgres_environment, postgres_url):
    """A college in a schema of its own, and a connection on which its tables are found."""
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SCHEMA own; SET search_path = own")
        connection.commit()
        # The library's table of tags names that of events without its schema.
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET search_path = public, own")
        connection.commit()
        with closing(College(postgres_environment | {"POSTGRES_SCHEMA": "own"})) as college:
            yield college, connection


def append(college, course, decision, connection=None):
    """Append without a condition, and so without a lock. On a connection it is left uncommitted."""
    event = college.mapper.to_dcb_event(Tagged([course], decision))
    if connection is None:
        college.recorder.append([event])
    else:
        sql = "SELECT dcb_unconditional_append_tt(ARRAY[(%s, %s, %s)::dcb_event_tt])"
        connection.execute(sql, [event.type, event.data, event.tags])


async def test_on_postgresql_a_late_event_takes_its_place_and_a_lost_one_holds_up_nothing(on_postgresql):
    college, slow = on_postgresql
    course = college.course()
    async with plane_of(courses := courses_of(college)) as plane:
        append(college, course, Joined("lost", course), slow)
        slow.rollback()
        append(college, course, Joined("slow", course), slow)
        append(college, course, Joined("fast", course))
        assert (await rows_of(plane, courses))[course].state.student_ids == ["fast"]
        slow.commit()
        for _ in range(2):
            own = college.repository.get(course).student_ids
            assert (await rows_of(plane, courses))[course].state.student_ids == own == ["slow", "fast"]
        assert (await plane.status())[courses.name].source.position["gaps"] == []


@pytest.mark.parametrize(
    ("later", "scope"),
    [(Joined("s", "c"), ("south", "bob")), (Course.Moved("east", "eve"), ("east", "eve"))],
    ids=["stays", "moves-on"],
)
async def test_on_postgresql_a_late_move_gives_the_repositorys_scope(on_postgresql, tmp_path, later, scope):
    college, slow = on_postgresql
    course, courses = college.course(), courses_of(college, **SCOPE)
    async with (
        plane_on(tmp_path, courses, query=NO_POLLS) as one,
        plane_on(tmp_path, courses, query=NO_POLLS) as other,
    ):
        for plane in (one, other):
            await rows_of(plane, courses)
        append(college, course, Course.Moved("south", "bob"), slow)
        append(college, course, later)
        await rows_of(one, courses)
        slow.commit()
        assert await scopes(other, courses) == {course: (*scope, 3)}
        append(college, course, Joined("t", course))
        assert await scopes(one, courses) == {course: (*scope, 4)}


async def test_on_postgresql_a_late_first_event_changes_the_scope_of_those_after_it(on_postgresql):
    college, slow = on_postgresql
    scope = {"tenant": lambda it: it.joins, "owner": lambda it: "both" if it.joins == 2 else None}
    async with plane_of(rosters := follow(college, Roster, name="c.roster", ids=tags, **scope)) as plane:
        append(college, "course", Joined("slow", "course"), slow)
        append(college, "course", Joined("fast", "course"))
        assert await scopes(plane, rosters) == {"course": ("1", None, 1)}
        slow.commit()
        assert await scopes(plane, rosters) == {"course": ("2", "both", 2)}
        assert await plane.api.trusted().snapshots(rosters).count() == 1


async def test_on_postgresql_a_move_that_commits_during_an_import_counts_only_once_it_is_read(
    on_postgresql, monkeypatch
):
    college, slow = on_postgresql
    course, read = college.course(), type(college.recorder).read

    def committing_first(recorder, query=None, **keywords):
        if query:
            slow.commit()
        return read(recorder, query, **keywords)

    async with plane_of(courses := courses_of(college, **SCOPE)) as plane:
        await rows_of(plane, courses)
        append(college, course, Course.Moved("south", "bob"), slow)
        append(college, course, Joined("fast", course))
        monkeypatch.setattr(type(college.recorder), "read", committing_first)
        await rows_of(plane, courses)
        assert await scopes(plane, courses) == {course: ("south", "bob", 3)}


async def test_a_restore_is_noticed_and_a_rebuild_mends_the_log(on_postgresql, no_notice):
    college, connection = on_postgresql
    course = college.course()
    college.change(course, "move", "lost", "ann")
    async with plane_of(courses := courses_of(college, **SCOPE)) as plane:
        assert await scopes(plane, courses) == {course: ("lost", "ann", 2)}
        connection.execute("DELETE FROM college_events_tt_tag WHERE main_id = 2")
        connection.execute("DELETE FROM college_events_tt_main WHERE id = 2")
        connection.execute("SELECT setval('college_events_tt_main_id_seq', 1)")
        connection.commit()
        college.change(course, "move", "north", "bob")
        with pytest.raises(NotCaughtUp, match=r"event 2 is not the one.*`wowquery rebuild college\.course`"):
            await rows_of(plane, courses)
        await plane.rebuild(courses)
        assert await scopes(plane, courses) == {course: ("north", "bob", 2)}
