"""The state of an aggregate that was given none."""

import inspect
from typing import Any

from wowquery import ModelError, Violation
from wowquery.model.adopting import is_storable
from wowquery_eventsourcing.annotations import (
    UNRESOLVED,
    annotated_attributes,
    class_of,
    own_classes,
    resolved,
)

_WAY_OUT = "pass state=, a dataclass with the attributes to be queried"


def state_of(aggregate_class: type) -> type:
    found: dict[str, Any] = {}
    for owner in own_classes(aggregate_class):
        found.update(annotated_attributes(owner))
        for name, member in vars(owner).items():
            if isinstance(member, property) and member.fget is not None and not name.startswith("_"):
                written = inspect.signature(member.fget).return_annotation
                if written is not inspect.Signature.empty or name not in found:
                    found[name] = resolved(written, owner)
    if not found:
        raise ModelError(f"{aggregate_class.__name__} has no annotated attributes or properties: {_WAY_OUT}")
    faults = [
        Violation(
            f"{aggregate_class.__name__}.{name}", "invalid-type", f"its type cannot be stored: {_WAY_OUT}"
        )
        for name, annotation in found.items()
        if annotation is UNRESOLVED or not is_storable(annotation)
    ]
    if faults:
        raise ModelError(violations=faults)
    return class_of(f"{aggregate_class.__name__}State", found)
