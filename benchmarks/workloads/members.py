"""Two aggregate types that differ only in that one keeps its e-mail addresses unique."""

from dataclasses import dataclass
from typing import Annotated

from wowquery import AggregateType, Unique


@dataclass(frozen=True)
class Joined:
    email: str


@dataclass(frozen=True)
class Member:
    email: str


@dataclass(frozen=True)
class UniqueMember:
    email: Annotated[str, Unique(ignore_case=True)]


members = AggregateType("bench.member", state=Member, events=[Joined], evolve=lambda _, it: Member(it.email))
unique_members = AggregateType(
    "bench.unique", state=UniqueMember, events=[Joined], evolve=lambda _, it: UniqueMember(it.email)
)
