"""The nodes of an expression: a number computed from a record's fields, to filter on, group by or measure."""

from typing import Literal, TypeAlias

from msgspec import field

from wowquery.language.nodes import Name, Number, QueryNode

ArithmeticOperator: TypeAlias = Literal["add", "subtract", "multiply", "divide"]
DiffUnit: TypeAlias = Literal["second", "minute", "hour", "day"]


class FieldValue(QueryNode, frozen=True):
    """The value of a field."""

    field: Name
    type: Literal["field"] = "field"


class ConstantValue(QueryNode, frozen=True):
    """A number, taken as it is written: `0.1` is exactly one tenth."""

    value: Number
    type: Literal["constant"] = "constant"


class Binary(QueryNode, frozen=True):
    """One step of arithmetic on two expressions."""

    operator: ArithmeticOperator
    left: "Expression"
    right: "Expression"
    type: Literal["binary"] = "binary"


class DateDiff(QueryNode, frozen=True, kw_only=True):
    """The time from one field to another, in `unit` and with its fraction. A day is 24 hours."""

    start: Name = field(name="from")
    end: Name = field(name="to")
    unit: DiffUnit
    type: Literal["date-diff"] = "date-diff"


Expression: TypeAlias = FieldValue | ConstantValue | Binary | DateDiff
