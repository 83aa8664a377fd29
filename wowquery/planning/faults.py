"""How the parts of the planner say no."""


class PlanFault(Exception):
    """One fault. It never leaves the planner: whoever knows its place in the query makes it a violation."""

    def __init__(self, code: str, message: str, member: str = "") -> None:
        self.code = code
        self.message = message
        self.member = member
        """The member of the node that is at fault, if it is one member."""
