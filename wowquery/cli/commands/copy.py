"""`wowquery copy`: copies every log of one store to another. `wowquery.copying` does the work."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wowquery.cli import options
from wowquery.cli.failures import CommandError
from wowquery.cli.output import escape_controls, progress_bar, show_logs, wants_table, write, write_json
from wowquery.cli.project import Project, aggregates_named, sqlite_file
from wowquery.errors import WowError
from wowquery.model.aggregate import AggregateType
from wowquery.model.codec.exact import encode_json
from wowquery.model.projection import Projection
from wowquery.plane import QueryPlane
from wowquery.settings import AggregateProperties, StoreProperties, Url, WowProperties
from wowquery.settings.secrets import without_passwords
from wowquery.stores.store import Store, StoreContext
from wowquery.wiring.layout import DEFAULT_STORES, MAIN

if TYPE_CHECKING:
    from wowquery.copying.store_copy import CopyResult

_STORE = "URL|NAME"
_OPTION_AS_SETTING = re.compile(r"wow\.stores\.(--to|--from)(\.url)?")
"""A store that is given as a URL is named after its option, and errors call it a setting."""


async def copy(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar=_STORE, help="The target: a URL, or a name under wow.stores.")],
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar=_STORE, help="The source, unless it is the project's store."),
    ] = None,
    build: Annotated[
        bool, typer.Option("--build", help="Also build the snapshots and projections in the target.")
    ] = False,
    quick: Annotated[
        bool, typer.Option("--quick", help="Do not compare again what an earlier run has checked.")
    ] = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Copy nothing: let applications start on an unfinished target.")
    ] = False,
    format: options.FormatOption = None,
) -> None:
    """Copy every log to another store, and check the result. Run again, it brings only what is new.

    The source may be in use. To keep a password off the command line, or to set a prefix or TLS, declare the
    target under wow.stores and give its name.
    """
    from wowquery.copying.marker import abandon_copy
    from wowquery.copying.store_copy import StoreCopy

    # The models are imported only to build, and then first, so that a mistake in them shows at once.
    plane = Project.of(context).make_plane(follow=False) if build else None
    settings = plane.settings if plane else Project.of(context).load_settings()
    source, target = _choose_stores(settings, from_, to, needs_source=not abandon)
    builder = plane and _plane_on_target(plane, source, target)
    show_logs()
    with _explaining_failures():
        if abandon:
            async with _opened(settings, target, may_be_new=False) as store:
                abandoned = await abandon_copy(store)
            said = "Applications can now start on it." if abandoned else "No copy into it is unfinished."
            return _report(format, {"abandoned": abandoned}, [said])
        async with (
            _opened(settings, source, may_be_new=False) as reading,
            _opened(settings, target, may_be_new=True) as writing,
        ):
            copying = StoreCopy(reading, writing, quick=quick, show=_show_step)
            await copying.run()
            try:
                if builder is not None:
                    await _build(builder)
            finally:
                await copying.finish_erasures()
            result = await copying.result()
    return _report(format, asdict(result), list(_describe(result, target, build)))


def _choose_stores(
    settings: WowProperties, source: str | None, target: str, *, needs_source: bool
) -> tuple[StoreProperties, StoreProperties]:
    """The settings of the source and the target. A URL gets the prefix of the project's own store."""
    declared = {name: it for name, it in settings.stores.items() if name != target or name == MAIN}
    declared = declared or DEFAULT_STORES
    usual = [MAIN] if MAIN in declared else list(declared)
    with_logs = sorted({*usual, *(it.log.store for it in settings.aggregates.values() if it.log.store)})
    if source is None and needs_source and len(with_logs) > 1:
        raise CommandError(f"logs may be in {' and '.join(with_logs)}: say which to copy, with --from NAME")
    stores, source = {**declared, **settings.stores}, source or usual[0]
    prefix = (
        stores.get(source) or settings.stores.get(MAIN) or stores.get(target) or stores[usual[0]]
    ).prefix

    def find(option: str, given: str) -> StoreProperties:
        if given in stores:
            return stores[given]
        if "://" not in given:
            raise CommandError(
                f"{option} takes a URL, such as sqlite:///shop.db, or a name under wow.stores "
                f"({', '.join(stores)}), and {without_passwords(given.rpartition('@')[2])!r} is neither"
            )
        return StoreProperties(url=Url(given), prefix=prefix, name=option)

    return find("--from", source), find("--to", target)


class _NeverMigrating(StoreContext):
    """The context of a store that is refused if it holds an older format, since a migration changes it."""

    def require_migration(self, found: int) -> None:
        raise CommandError(
            f"wow.stores.{self.name} holds stored format {found}, which `wowquery copy` neither reads nor "
            "changes: back it up, and run `wowquery migrate` on it first"
        )


@asynccontextmanager
async def _opened(
    settings: WowProperties, properties: StoreProperties, *, may_be_new: bool
) -> AsyncIterator[Store]:
    """Open a store by itself. Whatever `ddl` says, tables are created in it just if it `may_be_new`."""
    from wowquery.wiring.factories import store_context
    from wowquery.wiring.plugins import Plugins

    name = properties.name
    store_type = Plugins().store_type(name, properties.scheme)
    if store_type.in_memory:
        raise CommandError(f"wow.stores.{name} is in memory, so it ends with this command: give a database")
    properties = replace(properties, ddl="auto" if may_be_new else "none", query_url=None)
    store = store_type(_NeverMigrating(**vars(store_context(settings, name, properties, store_type))))
    if not may_be_new and (file := sqlite_file(properties)) and not file.exists():
        raise CommandError(
            f"there is no database at {file}: nothing has been stored yet, or this is the wrong folder"
        )
    try:
        await store.open()
        yield store
    finally:
        await store.close()


def _plane_on_target(plane: QueryPlane, source: StoreProperties, target: StoreProperties) -> QueryPlane:
    """A plane of the models whose logs are copied. It has the target as its only store, and no queries."""
    settings, unset = plane.settings, AggregateProperties()
    usual = MAIN if MAIN in settings.stores else source.name

    def log_store(model: AggregateType[Any]) -> str:
        name = model.sources[0].name if isinstance(model, Projection) else model.name
        return settings.aggregates.get(name, unset).log.store or usual

    models = aggregates_named(plane, None)
    places = {log_store(it) for it in models}
    # The project's own store is the source of a move, and the target of a restore.
    meant = {source.name} & places or {target.name} & places or places
    models = [it for it in models if log_store(it) in meant]
    builder = QueryPlane(
        settings=replace(
            settings,
            stores={target.name: replace(target, ddl="auto", query_url=None)},
            aggregates={
                it.name: replace(unset, tenant=settings.aggregates.get(it.name, unset).tenant)
                for it in models
            },
            query=replace(settings.query, enabled=False),
        )
    )
    builder.container.models.override(models)
    builder.container.one_off.override(True)
    return builder


async def _build(plane: QueryPlane) -> None:
    """Bring the target's generations up to its logs. Nothing is imported or delivered."""
    async with plane:
        for repository in plane.container.model_repositories():
            with progress_bar(f"Building {repository.model.name}", "commits") as update_progress:
                for follower in repository.followers:
                    catching_up = asyncio.create_task(follower.catch_up())
                    while not (await asyncio.wait([catching_up], timeout=0.1))[0]:
                        update_progress(follower.position, follower.head or None, follower.position)
                    await catching_up


@contextmanager
def _show_step(title: str, total: int) -> Iterator[Callable[[int], None]]:
    done = 0

    def advance(positions: int) -> None:
        nonlocal done
        done += positions
        update_progress(done, max(total, done), done)

    with progress_bar(title, "commits") as update_progress:
        yield advance


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        interrupt = KeyboardInterrupt()
        interrupt.add_note("Run it again to go on from where it stopped.")
        raise interrupt from None
    except WowError as error:
        error.args = (_OPTION_AS_SETTING.sub(r"\1", str(error)),)
        raise


def _describe(result: "CopyResult", target: StoreProperties, built: bool) -> Iterator[str]:
    from wowquery.cli.display.console import counted

    held = f"{counted(len(result.positions), 'log')} and {counted(len(result.subscriptions), 'subscription')}"
    place = sqlite_file(target) or target.url
    brought = counted(result.copied, "commit")
    if result.tombstones:
        brought += (
            f" and {counted(result.tombstones, 'erasure')} or redaction{'s' * (result.tombstones != 1)}"
        )
    yield f"Copied {brought} to {place}, and checked its {held}."
    if result.source_moved_on:
        since = f", by {counted(result.behind, 'commit')}" if result.behind else ""
        yield f"The source has moved on{since}: stop its processes and run this again before you switch."
    else:
        yield "The source has not moved on: the target has all that it holds."
    if not built:
        yield "The first start on the target builds its snapshots. To do that now, add --build."


def _report(format: options.FormatOption, fields: dict[str, object], lines: list[str]) -> None:
    if wants_table(format):
        write("".join(f"{escape_controls(line)}\n" for line in lines).encode())
    else:
        write_json(encode_json(fields))
