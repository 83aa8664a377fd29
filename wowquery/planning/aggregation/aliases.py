"""Checks a reference to a group or a metric."""

from collections.abc import Collection

from wowquery.language.parsing.faults import unknown
from wowquery.planning.refusal import Refusal


def require_alias(alias: str, known: Collection[str], what: str, member: str) -> None:
    if alias not in known:
        message = unknown(what, alias, known) if known else f"the query has no {what} to refer to"
        raise Refusal("unknown-field", message, member)
