"""Small models of any kind of class, and their records."""

import dataclasses

import attrs
import msgspec
import pydantic

from wowquery.model.aggregate import AggregateType
from wowquery.model.commits import StoredCommit

KINDS = ["dataclass", "struct", "attrs", "pydantic"]
COMMIT = StoredCommit(1, "acme", "o-1", 1, 2000, None, None, "ann", None, b"[]")


@dataclasses.dataclass
class Touched: ...


def define(kind, name="State", /, **fields):
    if kind == "dataclass":
        return dataclasses.make_dataclass(name, fields.items())
    if kind == "struct":
        return msgspec.defstruct(name, fields.items(), rename="camel")
    if kind == "attrs":
        return attrs.make_class(name, {n: attrs.field(type=t) for n, t in fields.items()}, slots=True)
    return pydantic.create_model(name, **{n: (t, ...) for n, t in fields.items()})


def model_of(state, events=(Touched,), **options):
    return AggregateType("shop.order", state=state, events=events, evolve=lambda s, e: s, **options)


def record_of(model, state, lenient=False):
    return model.snapshots.record(COMMIT, 1000, False, model.state_codec.encode(state, lenient))[0]
