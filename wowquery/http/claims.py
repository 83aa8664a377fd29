"""Reads a verified token's claims, in the shapes that issuers give them. No error quotes a value."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import UNSET

from wowquery.errors import MalformedRequest, Unauthenticated
from wowquery.model.caller import Caller
from wowquery.settings.sections.http import ClaimsProperties

_GRANTS = "cross_scope", "reveal"


def caller_of(claims: Mapping[str, Any], properties: ClaimsProperties) -> Caller:
    named, members = properties.named(), dict[str, Any]()
    for member, name in named.items():
        if (value := _single(claims, name)) is not None:
            members[member] = value
        elif member not in _GRANTS:
            raise refused(f"it lacks the claim {name!r}, which {_setting(member)} names")
    try:
        caller = Caller(attributes=claims, **members)
    except MalformedRequest as error:
        member = error.violations[0].path
        wanted = "true or false" if member in _GRANTS else "one name"
        raise refused(f"its claim {named[member]!r} is not {wanted}, as {_setting(member)} needs") from None
    if properties.owner is not None:
        return caller
    return Caller(attributes=claims, owner=caller.subject or UNSET, unowned=True, **members)


def check_audience(claims: Mapping[str, Any], audience: str | None) -> None:
    """Cognito's access tokens have no `aud`, and name their application in `client_id`."""
    if audience is None:
        if claims.get("aud"):
            raise refused("it has an aud, and wow.http.jwt.audience is not set")
        return
    found = claims["aud"] if "aud" in claims else claims.get("client_id")
    if audience not in (found if isinstance(found, list) else [found]):
        raise refused("wow.http.jwt.audience is not its aud, or with no aud, its client_id")


def refused(reason: str) -> Unauthenticated:
    return Unauthenticated(f"the token is refused: {reason}")


def _single(claims: Mapping[str, Any], name: str) -> object:
    """A claim's value, or the only item of its list. `None` if it has none."""
    value, *others = [*_readings(claims, name)] or [None]
    if others:
        raise refused(f"more than one of its claims can be read as {name!r}")
    if isinstance(value, list) and len(value) < 2:
        return value[0] if value else None
    return value


def _readings(claims: object, name: str) -> Iterator[object]:
    """Each value that the name can mean: a dot leads into an object, or is part of a key such as a URL."""
    if isinstance(claims, Mapping):
        for key, value in claims.items():
            if name == key:
                yield value
            elif name.startswith(f"{key}."):
                yield from _readings(value, name[len(key) + 1 :])


def _setting(member: str) -> str:
    return f"wow.http.jwt.claims.{member.replace('_', '-')}"
