"""What is known of a file as a whole, before any store is opened."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec import UNSET

from wowquery.cli.importing.lines import Line, LineReader
from wowquery.cli.importing.source import Numbered, Source
from wowquery.cli.mistakes import Mistake
from wowquery.errors import InvalidCommit
from wowquery.model.identifiers import DEFAULT_TENANT


class FileRefused(Mistake):
    """Before any of it was written."""


@dataclass
class Survey:
    has_own_ids: bool = False
    forms: set[int] = field(default_factory=set)
    """The plain forms of the lines that have no request id."""


def survey(source: Source, reader: LineReader) -> Survey:
    """Refuses a file in which some lines name a tenant and some do not."""
    found, with_tenant, without = Survey(), 0, 0
    for chunk in source.chunks():
        for number, line in readable(chunk, reader):
            if line.given.request_id is None:
                found.forms.add(line.plain_form)
            else:
                found.has_own_ids = True
            if line.given.tenant is UNSET:
                without = without or number
            elif line.key[0] != DEFAULT_TENANT:
                with_tenant = with_tenant or number
        if with_tenant and without and reader.fixed_tenant is None:
            raise FileRefused(
                f"line {without}: it has no tenant, but line {with_tenant} has one: "
                f'give each line its tenant, which is "{DEFAULT_TENANT}" for the default one'
            )
    return found


def readable(chunk: Iterable[Numbered], reader: LineReader) -> Iterator[tuple[int, Line]]:
    """Lines by number. A bad one is passed over here, and reported when its turn comes to be stored."""
    for number, _, text in chunk:
        try:
            yield number, reader.line(text)
        except InvalidCommit:
            continue
