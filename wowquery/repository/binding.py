"""Fits a model to the store that holds its log, or refuses code that would misread that log.

Each log has a *description* in its store, which records the event types and sensitive fields of every version
of the code that has run on it. A plane reads and updates it at each start, before it opens the model's
repository.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec.structs import replace

from wowquery.errors import ModelError, Violation
from wowquery.model.aggregate import AggregateType
from wowquery.model.projection import Projection
from wowquery.model.versions.description import CodeVersion, ModelDescription
from wowquery.projections.polling import IN_USE_FOR
from wowquery.repository.compatibility_scan import CompatibilityScan
from wowquery.repository.duplicates import find_duplicates
from wowquery.repository.verify import sampled_differences
from wowquery.repository.verify_projection import sampled_rows
from wowquery.stores.roles import Logs
from wowquery.stores.store import Store

S = TypeVar("S")

logger = logging.getLogger("wowquery")

RUNNING_WITHIN = IN_USE_FOR
"""Seconds. Code counts as running if a process has used its generation this recently."""


@dataclass(frozen=True)
class BoundModel:
    """A model with its log's description, and adapted to it, so that it writes the log's names."""

    model: AggregateType[Any]
    description: ModelDescription
    stored: bytes | None
    """The description as the store had it, for the compare-and-set that replaces it."""

    @staticmethod
    async def find(model: AggregateType[Any], logs: Logs) -> "BoundModel":
        """Find the model's log, under its name or a former one, and read its description. Write nothing."""
        name, stored = await _log_name(model.name, logs)
        if model.former_names:
            name = await _choose_log(model, name, logs)
            stored = await logs.description(name)
        description = ModelDescription.decode(stored)
        return BoundModel(model.for_store(name, description), description, stored)

    @property
    def is_rollback(self) -> bool:
        """Whether code with the same event types has run on the store, so that other code may be newer."""
        model, description = self.model, self.description
        if not model.event_types:
            return description.has_run(model.fingerprints.event_decoding)
        return description.has_types(model.event_types.values(), model.ignore_events)

    async def other_running_code(self, store: Store) -> list[CodeVersion]:
        """The versions of the code that run on the store now, and read events differently from this one."""
        generations = await store.views.generations(self.model.stored_name)
        codes = [self.description.codes.get(each.id) for each in generations if each.idle < RUNNING_WITHIN]
        return [
            code
            for code in dict.fromkeys(codes)
            if code and code.event_decoding != self.model.fingerprints.event_decoding
        ]

    async def faults(self, scan: CompatibilityScan, store: Store) -> list[str]:
        """Why this code must not start: a scan's faults, or what running code writes and it would misread."""
        if found := scan.faults():
            return found
        running = [
            self.description.types[it] for code in await self.other_running_code(store) for it in code.types
        ]
        return [
            f"{conflict} (none is stored yet, but code that ran in the last two minutes writes it)"
            for written, conflict in scan.conflicts
            if conflict.kind != "unreadable" and written in running
        ]


async def register_code(model: AggregateType[Any], bound: BoundModel, store: Store) -> AggregateType[Any]:
    """Record in the log's description that this code runs on it, and return the model to run.

    Code that is new to the store is first checked against the stored events. Raises `ModelError` if it would
    misread them. If another process changes the description meanwhile, it all starts again from `model`.
    """
    while True:
        fitted, description = bound.model, bound.description
        if not description.has_run(fitted.fingerprints.event_decoding):
            description = await _check_new_code(bound, store)
        if not fitted.track_code:
            await _require_same_replay(fitted, store)
        unique_in = fitted.fingerprint if fitted.unique else ""
        if unique_in not in ("", description.unique_in):
            await _require_unique(fitted, store)
        types, sensitive = (
            fitted.event_types.values(),
            description.sensitive_fields_except(fitted.not_sensitive),
        )
        description = description.with_code(
            fitted.events_fingerprint, fitted.fingerprints.event_decoding, types, fitted.ignore_events
        )
        description = replace(
            description, sensitive_fields=sensitive | fitted.sensitive_fields, unique_in=unique_in
        )
        if description == bound.description or await store.logs.replace_description(
            fitted.stored_name, bound.stored, description.encoded()
        ):
            break
        bound = await BoundModel.find(model, store.logs)
    await _point_to_log(fitted, store.logs)
    if paths := fitted.formerly_sensitive:
        logger.warning(
            "%s keeps %s masked, as earlier code marked it Sensitive: to show it, write not_sensitive=%r",
            *(fitted.name, " and ".join(paths), sorted({path.rpartition(".")[2] for path in paths})),
        )
    return fitted


async def bind_projection(
    model: Projection[S], sources: Sequence[AggregateType[Any]], logs: Logs
) -> tuple[Projection[S], BoundModel]:
    """A projection with its `sources` as they are bound, and with its own description. Write nothing."""
    if await logs.has_log((await _log_name(model.name, logs))[0]):
        raise ModelError.at(
            model.name,
            "incompatible-change",
            "the store holds the log of an aggregate type of this name: give the projection another",
        )
    model = model.with_sources(sources)
    return model, await BoundModel.find(model, logs)


async def register_projection(
    model: Projection[S], sources: Sequence[AggregateType[Any]], store: Store
) -> Projection[S]:
    """As `register_code`, for a projection. It is also listed in the description of each source's log."""
    fitted = await register_code(*await bind_projection(model, sources, store.logs), store)
    for name in (each.stored_name for each in sources):
        while True:
            description = ModelDescription.decode(stored := await store.logs.description(name))
            listed = replace(description, projections=(*description.projections, model.name)).encoded()
            if model.name in description.projections or await store.logs.replace_description(
                name, stored, listed
            ):
                break
    assert isinstance(fitted, Projection)
    return fitted


async def _check_new_code(bound: BoundModel, store: Store) -> ModelDescription:
    """Scan the log, and raise if this code misreads it.

    Otherwise return the description without the earlier code whose events this one would misread.
    """
    model = bound.model
    if not await store.logs.has_log(model.stored_name):
        return bound.description
    scan = CompatibilityScan(model, bound.description, bound.is_rollback)
    await scan.read(await store.logs.log(model.stored_name))
    if faults := await bound.faults(scan, store):
        heading = (
            f"this code would not read rightly what wow.stores.{store.context.name} holds of {model.name}"
        )
        violations = [Violation(model.name, "incompatible-change", fault) for fault in faults]
        raise ModelError("\n- ".join([f"{heading}:", *faults]), violations)
    misread = [written for written, conflict in scan.conflicts if conflict.kind != "unreadable"]
    return bound.description.without_types(
        misread, [each for each in misread if not scan.has_events_of(each)]
    )


async def _require_unique(model: AggregateType[Any], store: Store) -> None:
    """Raise if the log's aggregates break the model's unique constraints."""
    if await store.logs.has_log(model.stored_name) and (
        duplicates := await find_duplicates(model, await store.logs.log(model.stored_name))
    ):
        heading = (
            f"{model.name} has values that are not unique: change or erase these aggregates from code "
            "without the constraint, and start again"
        )
        violations = [Violation(model.name, "not-unique", each) for each in duplicates]
        raise ModelError("\n- ".join([f"{heading}:", *duplicates]), violations)


async def _require_same_replay(model: AggregateType[Any], store: Store) -> None:
    """For a model whose code is not tracked: raise if a sample of its snapshots differs from a replay."""
    if differing := await (
        sampled_rows(model, store) if isinstance(model, Projection) else sampled_differences(model, store)
    ):
        raise ModelError.at(
            model.name,
            "incompatible-change",
            f"a replay of {differing[0].id!r} in tenant {differing[0].tenant!r} differs from its snapshot, "
            f"so the code has changed, and track_code is off: write revision={model.revision + 1}",
        )


async def _log_name(name: str, logs: Logs) -> tuple[str, bytes | None]:
    """The name of the log that a model name leads to, following renames, and that log's description."""
    stored = await logs.description(name)
    if stored is None or not stored.startswith(b'{"log":'):
        return name, stored
    return await _log_name(ModelDescription.decode(stored).log or "", logs)


async def _choose_log(model: AggregateType[Any], own: str, logs: Logs) -> str:
    """Choose among the logs of a model's names: the one with commits, or else one that old code may use."""
    names = dict.fromkeys([*[(await _log_name(each, logs))[0] for each in model.former_names], own])
    existing = [name for name in names if await logs.has_log(name)]
    written = [name for name in existing if (await (await logs.log(name)).head()).position]
    if len(written) > 1:
        raise ModelError.at(
            model.name,
            "incompatible-change",
            f"the logs of {' and '.join(written)} each hold commits, and a model has one: take the other "
            "out of former_names, and append its commits anew",
        )
    return (*written, *([own] if own != model.name else existing), own)[0]


async def _point_to_log(model: AggregateType[Any], logs: Logs) -> None:
    """Store under a renamed model's name where its log is, for later code that lacks the former name."""
    if model.stored_name != model.name:
        pointer = ModelDescription(log=model.stored_name).encoded()
        while (stored := await logs.description(model.name)) != pointer:
            await logs.replace_description(model.name, stored, pointer)
