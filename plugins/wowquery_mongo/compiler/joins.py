"""The terms with which a pipeline follows references, and the means to find those in a statement.

A stage puts each link's target, or whether a semi-join holds, in the field that `join_field` names. Later
stages read that as they do any other field.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import astuple, replace

from wowquery.spi.plan import AnyReferrer, AnyTarget, Field, Grouping, Link, Select, Statement, split_links
from wowquery.stores.shared.references import SemiJoin
from wowquery_mongo.compiler.terms import ROOT, Term, dotted_path, elements_term, field_term, let, when
from wowquery_mongo.documents import Document

Reads: TypeAlias = Sequence[Struct]
"""Parts of a statement, whose fields may follow references."""


class FetchedSide(NamedTuple):
    """The other side of a join, fetched ahead so that the pipeline can hold it as a constant."""

    keys: Sequence[str]
    """Each record's id, or its `paired` tenant and id."""
    are_paired: bool
    targets: Sequence[Document] = ()
    """For a link: each record's fields."""


def reads_of(statement: Statement) -> Reads:
    """The parts of a statement that read fields, apart from its filter."""
    if isinstance(statement, Grouping):
        return *statement.unnest, *statement.keys, *statement.measures
    return statement.order if isinstance(statement, Select) else ()


def semi_joins_in(reads: Reads) -> list[SemiJoin]:
    """The distinct semi-joins, without those inside another."""
    return list(dict.fromkeys(part for part in _leaves(tuple(reads)) if not isinstance(part, Field)))


def fields_by_link(reads: Reads) -> dict[Link, list[Field]]:
    """The fields that begin with each link, made relative to its target."""
    found: dict[Link, list[Field]] = {}
    for part in _leaves(tuple(reads)):
        if isinstance(part, Field) and (links := split_links(part)[0]):
            found.setdefault(links[0], []).append(replace(part, steps=part.steps[1:]))
    return found


def _leaves(part: object) -> Iterator[Field | SemiJoin]:
    if isinstance(part, Field | AnyTarget | AnyReferrer):
        yield part
    elif isinstance(part, tuple | Struct):
        for inner in part if isinstance(part, tuple) else astuple(part):
            yield from _leaves(inner)


def projection_of(fields: Sequence[Field]) -> Document:
    """The operand of a `$project` that keeps these fields, with the whole of any list that one is in."""
    kept = {tuple(takewhile(lambda step: not isinstance(step, int), field.steps)) for field in fields}
    outermost = (steps for steps in kept if not any(steps[:end] in kept for end in range(len(steps))))
    return {"_id": 0} | dict.fromkeys(sorted(str(dotted_path(steps)) for steps in outermost), 1)


def ids_term(link: Link, base: str = ROOT) -> Term:
    """The id that a referrer holds, or if the link has lists, a list of them. An id may be null."""
    if not link.lists:
        key = field_term(link.key.steps, base)
        return {"$toString": key} if link.key.type == "integer" else {"$ifNull": [key, None]}
    inner = replace(link, lists=link.lists[1:])
    found = {"$map": {"input": elements_term(link.lists[0].steps, base), "in": ids_term(inner, "$$this")}}
    joined = {"$concatArrays": ["$$value", "$$this"]}
    return {"$reduce": {"input": found, "initialValue": [], "in": joined}} if inner.lists else found


def own_key_term(link: Link) -> Term:
    """The key by which referrers name this record, or a value that none has."""
    if link.key.type != "integer":
        return "$aggregateId"
    number = {"$convert": {"input": "$aggregateId", "to": "long", "onError": ""}}
    return let(when({"$eq": [{"$toString": "$$number"}, "$aggregateId"]}, "$$number", ""), number=number)


def keys_for(link: Link, ids: Sequence[str]) -> tuple[Any, ...]:
    """The keys by which referrers name the records with these ids."""
    if link.key.type != "integer":
        return tuple(ids)
    numbers = {str(number): number for id_ in ids if (number := _integer(id_)) is not None}
    return tuple(numbers[id_] for id_ in ids if id_ in numbers)


def _integer(text: str) -> int | None:
    try:
        number = int(text)
    except ValueError:
        return None
    return number if -(2**63) <= number < 2**63 else None


def paired(id_: Term) -> Term:
    """The record's tenant and an id as one text, which no other pair gives."""
    return {"$concat": [{"$toString": {"$strLenBytes": "$tenantId"}}, ":", "$tenantId", id_]}


def position_in(side: FetchedSide, id_: Term) -> Term:
    """Where a fetched side has the record with an id, or -1. The server hashes an array that is constant."""
    return {"$indexOfArray": [{"$literal": side.keys}, paired(id_) if side.are_paired else id_]}
