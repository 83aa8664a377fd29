"""Numbers computed from a record's fields."""

from typing import Literal, TypeAlias

from msgspec import field

from wowquery.language.nodes import Name, Number, QueryNode

ArithmeticOperator: TypeAlias = Literal["add", "subtract", "multiply", "divide"]
DiffUnit: TypeAlias = Literal["second", "minute", "hour", "day"]


class FieldValue(QueryNode, frozen=True):
    field: Name
    type: Literal["field"] = "field"


class ConstantValue(QueryNode, frozen=True):
    value: Number
    type: Literal["constant"] = "constant"


class Binary(QueryNode, frozen=True):
    operator: ArithmeticOperator
    left: "Expression"
    right: "Expression"
    type: Literal["binary"] = "binary"


class DateDiff(QueryNode, frozen=True, kw_only=True):
    """The time from one field to another. A day is 24 hours."""

    start: Name = field(name="from")
    end: Name = field(name="to")
    unit: DiffUnit
    type: Literal["date-diff"] = "date-diff"


Expression: TypeAlias = FieldValue | ConstantValue | Binary | DateDiff
