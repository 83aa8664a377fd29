"""Fits a model to the store that holds its log, or refuses code that would misread that log."""

import logging
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from wowquery.errors import ModelError, Violation
from wowquery.model.aggregate import AggregateType
from wowquery.model.versions.description import CodeVersion, ModelDescription
from wowquery.projections.polling import IN_USE_FOR
from wowquery.repository.compatibility_scan import CompatibilityScan
from wowquery.repository.verify import sampled_differences
from wowquery.stores.roles import Logs
from wowquery.stores.store import Store

logger = logging.getLogger("wowquery")

RUNNING_WITHIN = IN_USE_FOR
"""Seconds. Code counts as running if a process has used its generation this recently."""


@dataclass(frozen=True)
class BoundModel:
    """A model as one store needs it, with what that store remembers."""

    model: AggregateType[Any]
    description: ModelDescription
    stored: bytes | None

    @staticmethod
    async def find(model: AggregateType[Any], logs: Logs) -> "BoundModel":
        """It writes nothing."""
        name, stored = await _log_name(model.name, logs)
        if model.former_names:
            name = await _chosen_log(model, name, logs)
            stored = await logs.description(name)
        description = ModelDescription.decode(stored)
        return BoundModel(model.for_store(name, description), description, stored)

    @property
    def is_rollback(self) -> bool:
        """Whether code with the same event types has run on the store, so that others may be newer."""
        model, description = self.model, self.description
        if not model.event_types:
            return description.has_run(model.fingerprints.event_decoding)
        return description.has_types(model.event_types.values(), model.ignore_events)

    async def running(self, store: Store) -> list[CodeVersion]:
        """The versions of the code that run on the store, and that read events differently from this one."""
        generations = await store.views.generations(self.model.stored_name)
        codes = [self.description.codes.get(each.id) for each in generations if each.idle < RUNNING_WITHIN]
        return [
            code
            for code in dict.fromkeys(codes)
            if code and code.event_decoding != self.model.fingerprints.event_decoding
        ]

    async def faults(self, survey: CompatibilityScan, store: Store) -> list[str]:
        """What a survey has found, and what this code would misread if running code wrote it."""
        if found := survey.faults():
            return found
        running = [self.description.types[it] for code in await self.running(store) for it in code.types]
        return [
            f"{conflict} (none is stored yet, but code that ran in the last two minutes writes it)"
            for written, conflict in survey.conflicts
            if conflict.kind != "unreadable" and written in running
        ]


async def register_code(model: AggregateType[Any], binding: BoundModel, store: Store) -> AggregateType[Any]:
    """The model for a plane that is starting. The store notes that this code has run on it."""
    while True:
        bound, description = binding.model, binding.description
        if not description.has_run(bound.fingerprints.event_decoding):
            description = await _examined(binding, store)
        if not bound.track_code:
            await _require_unchanged(bound, store)
        types, marks = bound.event_types.values(), description.sensitive_fields_except(bound.not_sensitive)
        description = description.with_code(
            bound.events_fingerprint, bound.fingerprints.event_decoding, types, bound.ignore_events
        )
        description = replace(description, sensitive_fields=marks | bound.sensitive_fields)
        if description == binding.description or await store.logs.replace_description(
            bound.stored_name, binding.stored, description.encoded()
        ):
            break
        binding = await BoundModel.find(model, store.logs)
    await _point_to_log(bound, store.logs)
    if paths := bound.formerly_sensitive:
        logger.warning(
            "%s keeps %s masked, as earlier code marked it Sensitive: to show it, write not_sensitive=%r",
            *(bound.name, " and ".join(paths), sorted({path.rpartition(".")[2] for path in paths})),
        )
    return bound


async def _examined(binding: BoundModel, store: Store) -> ModelDescription:
    """Raises if this code misreads the log. Else it forgets the code whose events it would misread."""
    model = binding.model
    if not await store.logs.has_log(model.stored_name):
        return binding.description
    survey = CompatibilityScan(model, binding.description, binding.is_rollback)
    await survey.read(await store.logs.log(model.stored_name))
    if faults := await binding.faults(survey, store):
        heading = (
            f"this code would not read rightly what wow.stores.{store.context.name} holds of {model.name}"
        )
        violations = [Violation(model.name, "incompatible-change", fault) for fault in faults]
        raise ModelError("\n- ".join([f"{heading}:", *faults]), violations)
    misread = [written for written, conflict in survey.conflicts if conflict.kind != "unreadable"]
    return binding.description.without_types(misread, [each for each in misread if not survey.holds(each)])


async def _require_unchanged(model: AggregateType[Any], store: Store) -> None:
    if differing := await sampled_differences(model, store):
        raise ModelError.at(
            model.name,
            "incompatible-change",
            f"a replay of {differing[0].id!r} in tenant {differing[0].tenant!r} differs from its snapshot, "
            f"so the code has changed, and track_code is off: write revision={model.revision + 1}",
        )


async def _log_name(name: str, logs: Logs) -> tuple[str, bytes | None]:
    """The name that a model of this name has its log under, and that log's description."""
    stored = await logs.description(name)
    if stored is None or not stored.startswith(b'{"log":'):
        return name, stored
    return await _log_name(ModelDescription.decode(stored).log or "", logs)


async def _chosen_log(model: AggregateType[Any], own: str, logs: Logs) -> str:
    """The one that has commits, or else one that older code may be about to write to."""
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
    """So that code which has lost the former name finds the log all the same."""
    if model.stored_name != model.name:
        pointer = ModelDescription(log=model.stored_name).encoded()
        while (stored := await logs.description(model.name)) != pointer:
            await logs.replace_description(model.name, stored, pointer)
