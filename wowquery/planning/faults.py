"""The exception by which a part of the planner reports one thing that is wrong with a query."""

from collections.abc import Iterator
from contextlib import contextmanager


class PlanFault(Exception):
    """One thing that is wrong with a query, raised where its path in the query is not known.

    It never leaves the planner. The code that knows the path catches it and calls `PlanContext.add_fault`, so
    that one `InvalidQuery` lists all the faults.
    """

    def __init__(self, code: str, message: str, member: str = "") -> None:
        self.code = code
        self.message = message
        self.member = member
        """The JSON member of the node that is at fault, such as `value`. Empty if it is the whole node."""


@contextmanager
def blamed_on(member: str) -> Iterator[None]:
    """Has a `PlanFault` that is raised within it name this member of the node."""
    try:
        yield
    except PlanFault as fault:
        fault.member = member
        raise
