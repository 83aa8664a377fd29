"""The work of `wowquery check`: finds out whether this code can be deployed on the stores as they are.

It changes nothing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from wowquery.errors import ModelError, StorageFailed
from wowquery.model.aggregate import AggregateType
from wowquery.model.projection import Projection
from wowquery.model.versions.compatibility import incompatibilities
from wowquery.model.versions.description import CodeVersion, ModelDescription
from wowquery.projections.generations import generations_of
from wowquery.repository.binding import BoundModel, bind_projection
from wowquery.repository.compatibility_scan import CompatibilityScan
from wowquery.repository.duplicates import find_duplicates
from wowquery.repository.model_repository import Placement
from wowquery.repository.verify import Difference, SnapshotVerifier, sampled_differences
from wowquery.repository.verify_projection import differing_rows, sampled_rows
from wowquery.sources.reimport import would_be_read_again, would_stop
from wowquery.stores.roles import Logs
from wowquery.stores.store import Store


class ModelCheck(Struct):
    """What `check_model` has found about one model."""

    model: str
    passed: bool = True
    is_projection: bool = False
    has_log: bool = False
    commits: int = 0
    has_run: bool = False
    """Whether code with the same event types has run on the store."""
    unreadable: Sequence[str] = ()
    """What is stored that this code does not read rightly, each with the way to mend that."""
    duplicates: Sequence[str] = ()
    """The aggregates that have the same value of a field which this code makes unique."""
    others_running: int = 0
    """How many running versions of the code read events differently from this one."""
    unreadable_by_running_code: Sequence[str] = ()
    """What this code would write that those versions cannot read."""
    rebuilds: Sequence[str] = ()
    """What a start would build from the log."""
    rereading: str | None = None
    """Why a start would read the model's source again from its beginning."""
    source_error: str | None = None
    """Why this code would not follow the model's source."""
    differing: Sequence[Difference] = ()
    """The aggregates whose snapshots differ from a replay, or that cannot be replayed."""


async def check_model(
    model: AggregateType[Any], placement: Placement, replay: bool, on_progress: Callable[[int, int], None]
) -> ModelCheck:
    """Check a model's code against its stored events, the other code that runs, and its source.

    With `replay`, every snapshot is also compared with a replay. The stores are open, with `ddl` set to
    `none`.
    """
    if isinstance(model, Projection):
        return await _check_projection(model, placement, replay, on_progress)
    store, found = placement.log, ModelCheck(model.name)
    try:
        bound = await _bind_if_log_exists(model, store.logs)
    except ModelError as error:
        return ModelCheck(
            model.name, passed=False, has_log=True, unreadable=[each.message for each in error.violations]
        )
    if bound is None:
        return found
    model, description, found.has_log = bound.model, bound.description, True
    log, scan = await store.logs.log(model.stored_name), CompatibilityScan(model, description)
    head = (await log.head()).position
    await scan.read(log, lambda position: on_progress(position, head))
    found.commits, found.has_run = scan.commits, bound.is_rollback
    found.unreadable = await bound.faults(scan, store)
    found.duplicates = await find_duplicates(model, log)
    running = await bound.other_running_code(store)
    refused = (text for code in running for text in _unreadable_by(code, description, model))
    found.others_running = len(running)
    found.unreadable_by_running_code = list(dict.fromkeys(refused)) if model.source is None else ()
    built = {each: await _built_generation_ids(model, each) for each in placement.stores}
    found.rebuilds = _missing_generations(model, placement, built) if scan.commits else ()
    found.source_error = await would_stop(model, log)
    found.rereading = None if found.source_error else await would_be_read_again(model, log)
    if replay and not found.unreadable:
        stores = [each for each, ids in built.items() if model.fingerprint in ids]
        views = [await each.views.view(generations_of(model, each is store)[0]) for each in stores]
        found.differing = await SnapshotVerifier(model, log).differences(views, on_progress)
    elif not model.track_code:
        found.differing = await sampled_differences(model, store)
    found.passed = not any(
        (
            found.unreadable,
            found.duplicates,
            found.unreadable_by_running_code,
            found.source_error,
            found.differing,
        )
    )
    return found


async def _check_projection(
    model: Projection[Any], placement: Placement, replay: bool, on_progress: Callable[[int, int], None]
) -> ModelCheck:
    """Check a projection, whose sources' events are checked with those."""
    store, found = placement.log, ModelCheck(model.name, is_projection=True)
    try:
        logs = [await _bind_if_log_exists(each, store.logs) for each in model.sources]
        if not any(logs):
            return found
        sources = [bound.model if bound else each for each, bound in zip(model.sources, logs, strict=True)]
        model, _ = await bind_projection(model, sources, store.logs)
    except ModelError as error:
        found.passed, found.unreadable = False, [each.message for each in error.violations]
        return found
    built = [it for it in placement.stores if model.fingerprint in await _built_generation_ids(model, it)]
    found.rebuilds = [
        f"the rows in wow.stores.{it.context.name}" for it in placement.stores if it not in built
    ]
    if replay:
        views = [await each.views.view(generations_of(model, each is store)[0]) for each in built]
        found.differing = await differing_rows(model, store, views, on_progress)
    elif not model.track_code:
        found.differing = await sampled_rows(model, store)
    found.passed = not found.differing
    return found


async def _bind_if_log_exists(model: AggregateType[Any], logs: Logs) -> BoundModel | None:
    """The model as bound to its log, or `None` if the store has no log for it."""
    has_named_log = any([await logs.has_log(name) for name in (model.name, *model.former_names)])
    try:
        bound = await BoundModel.find(model, logs)
    except StorageFailed:
        if has_named_log:
            raise
        # The store has none of the tables that all models share.
        return None
    return bound if await logs.has_log(bound.model.stored_name) else None


def _unreadable_by(
    code: CodeVersion, description: ModelDescription, model: AggregateType[Any]
) -> Iterator[str]:
    """Yield why running `code` could not read the events that this model would write."""
    readers = [description.types[digest] for digest in code.types]
    for written in model.event_types.values():
        name = written.stored_name
        if reader := next((it for it in readers if name in (it.name, *it.former_names)), None):
            yield from (each.text for each in incompatibilities(written, reader))
        elif name not in code.ignored:
            yield f"it does not have the event {written.name}"


def _missing_generations(
    model: AggregateType[Any], placement: Placement, built: Mapping[Store, set[str]]
) -> list[str]:
    """Name the generations that a start would have to build."""
    found = []
    for store, ids in built.items():
        snapshots, events = generations_of(model, store is placement.log)
        wanted = {"snapshots": snapshots} | (
            {"event records": events} if store in (placement.log, placement.events) else {}
        )
        found += [
            f"the {kind} in wow.stores.{store.context.name}"
            for kind, it in wanted.items()
            if it.id not in ids
        ]
    return found


async def _built_generation_ids(model: AggregateType[Any], store: Store) -> set[str]:
    """The ids of the model's generations in a store whose builds have ended."""
    try:
        generations = await store.views.generations(model.stored_name)
    except StorageFailed:
        # A store that is to hold a new copy has no tables yet.
        return set()
    return {it.id for it in generations if it.checkpoint.cursor is None and it.checkpoint.position}
