"""Resolves a declared reference: to the field that holds its ids, and to the fields of its target."""

from dataclasses import dataclass, replace
from functools import lru_cache

from wowquery.ir.conditions import Field, Link
from wowquery.model.markers import strictest
from wowquery.model.schema.shapes import ListOf, Reference
from wowquery.planning.faults import PlanFault
from wowquery.planning.fields import ResolvedField, resolve

MAX_CHAIN = 4
"""The most references that one path follows."""
MAX_REFERENCES = 16
"""The most references that one query follows, whatever the budget."""


@dataclass(frozen=True, eq=False)
class ResolvedReference:
    """A reference with the field that holds each of its ids, and the lists on the way to that."""

    declared: Reference
    key: ResolvedField
    lists: tuple[Field, ...]

    def link(self, model: str, same_tenant: bool) -> Link:
        """Returns it as a statement refers to it. `model` is the one at its other end."""
        return Link(model, self.key.field, self.lists, same_tenant)


def resolve_reference(root: ResolvedField, reference: Reference) -> ResolvedReference:
    """Finds a reference's field, from the root of the snapshots that declare it."""
    key, lists = root, []
    for name in reference.path.split("."):
        key = resolve(key, name)
        if isinstance(key.shape, ListOf):
            lists.append(key.field)
            key = key.element
    return ResolvedReference(reference, key, tuple(lists))


def split_references(path: str) -> tuple[list[str], str]:
    """Returns the names of the references that a path begins with, and the rest of it.

    `refs.order.refs.customer.state.name` gives `order` and `customer`, and `state.name`.
    """
    names: list[str] = []
    while path.startswith("refs."):
        if len(names) == MAX_CHAIN:
            raise PlanFault(
                "size-out-of-range",
                f"a path follows at most {MAX_CHAIN} references: keep the field in a nearer model",
            )
        name, _, path = path.removeprefix("refs.").partition(".")
        names.append(name)
    return names, path


@lru_cache(maxsize=1024)
def joined_root(
    base: ResolvedField, reference: ResolvedReference, link: Link, target: ResolvedField
) -> ResolvedField:
    """Returns the target of `base`'s reference, as the base of the paths within it.

    Each of its fields may be null. Each also tells of the id that led to it, and so is as sensitive.
    """
    return replace(
        target,
        steps=(*base.steps, link),
        nullable=True,
        mark=strictest(base.mark, reference.key.mark),
        via=".".join(filter(None, (base.via, "refs", reference.declared.name))),
    )
