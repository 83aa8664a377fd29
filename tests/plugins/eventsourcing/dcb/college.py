"""One application with dynamic consistency boundaries, written in each of the library's styles."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from eventsourcing.dcb.api import DCBEvent
from eventsourcing.dcb.application import DCBApplication
from eventsourcing.dcb.domain import EnduringObject, Group, Selector, Slice
from eventsourcing.dcb.msgpack import Decision, InitialDecision, MessagePackMapper
from eventsourcing.domain import event
from eventsourcing.utils import get_topic

from tests.sources.lists import NO_POLLS
from wowquery import Sensitive
from wowquery.testing import memory_plane


class College(DCBApplication):
    env = {**DCBApplication.env, "MAPPER_TOPIC": get_topic(MessagePackMapper)}  # noqa: RUF012

    def add(self, new):
        self.repository.save(new)
        return new.id

    def course(self, title="Logic", campus="north", tutor="ann"):
        return self.add(Course(title=title, campus=campus, tutor=tutor))

    def student(self, name="Sam"):
        return self.add(Student(name=name, phone="5550001234"))

    def change(self, id, method, *arguments):
        getattr(it := self.repository.get(id), method)(*arguments)
        self.repository.save(it)

    def enrol(self, student_id, course_id):
        enrolment = self.repository.get_group(Enrolment, student_id, course_id)
        enrolment.trigger_event(Joined, ["term:1"], student_id=student_id, course_id=course_id)
        self.repository.save(enrolment)


class Joined(Decision):
    student_id: str
    course_id: str


class Swapped(Decision):
    """It belongs to two courses."""

    student_id: str
    left: str
    joined: str


class Audited(Decision):
    """No class handles it."""

    remark: str


class Rated(Decision):
    """It applies itself."""

    stars: int
    timestamp: datetime

    def apply(self, obj):
        obj.stars += self.stars


class Student(EnduringObject[Decision]):
    class Registered(InitialDecision):
        student_id: str
        name: str
        phone: Annotated[str, Sensitive(keep_suffix=4)]

    def __init__(self, name: str, phone: Annotated[str, Sensitive(keep_suffix=4)]):
        self.name = name
        self.phone = phone
        self.course_ids: list[str] = []

    @event(Joined)
    def _(self, course_id: str):
        self.course_ids.append(course_id)

    @event(Swapped)
    def _(self, left: str, joined: str):
        self.course_ids = [joined if id == left else id for id in self.course_ids]


class Course(EnduringObject[Decision]):
    class Registered(InitialDecision):
        course_id: str
        title: str
        campus: str
        tutor: str | None

    class Moved(Decision):
        campus: str
        tutor: str | None

    @event(Registered)
    def __init__(self, title: str, campus: str, tutor: str | None):
        self.title = title
        self.campus = campus
        self.tutor = tutor
        self.stars = 0
        self.student_ids: list[str] = []

    @event(Moved)
    def move(self, campus: str, tutor: str | None):
        self.campus, self.tutor = campus, tutor

    @event(Joined)
    def _(self, student_id: str):
        self.student_ids.append(student_id)
        self.newest = student_id

    @event(Swapped)
    def _(self, student_id: str, left: str):
        if left == self.id:
            self.student_ids = [id for id in self.student_ids if id != student_id]
        else:
            self.student_ids.append(student_id)


class Enrolment(Group[Decision]):
    def __init__(self, student, course):
        self.student, self.course = student, course


class Write(Slice[Decision]):
    """A command that stores one decision."""

    def __init__(self, tags, decision):
        self.tags, self.decision, self.stars = tags, decision, 0

    def consistency_boundary(self):
        return Selector(tags=["nothing"])

    def execute(self):
        self.trigger_event(lambda: self.decision, self.tags)


class Roster(Slice[Decision]):
    """A view of one course. It has a handler for swaps, but they are outside its boundary."""

    def __init__(self, course_id: str):
        self.course_id = course_id
        self.campus = ""
        self.joins = 0

    def consistency_boundary(self):
        return Selector(types=[Course.Registered, Course.Moved, Joined], tags=[self.course_id])

    @event(Course.Registered)
    def _(self, campus: str):
        self.campus = campus

    @event(Course.Moved)
    def _(self, campus: str):
        self.campus = campus

    @event(Joined)
    def _(self):
        self.joins += 1

    @event(Swapped)
    def _(self):
        self.joins = -1


def tags(event):
    return event.tags


def course_ids(event):
    return [tag for tag in event.tags if tag.startswith("course-")]


class Bank(DCBApplication):
    """It has no mapper."""

    def write(self, type, *tags, **fields):
        self.recorder.append([DCBEvent(type, json.dumps(fields).encode(), list(tags))])


@dataclass
class Account:
    branch: str = "north"
    amounts: list[int] = field(default_factory=list)


def project_account(account, events):
    for each in events:
        account, fields = account or Account(), json.loads(each.data)
        if each.type == "Closed":
            return None
        if each.type == "Paid":
            account.amounts.append(fields["amount"] * (-1 if each.tags[0] == each.originator_id else 1))
        account.branch = fields.get("branch", account.branch)
    return account


def plane_of(*models):
    return memory_plane(models, overrides={"wow": {"query": NO_POLLS}})


async def rows_of(plane, model):
    return {row.aggregate_id: row async for row in plane.api.trusted().strong().snapshots(model).stream()}
