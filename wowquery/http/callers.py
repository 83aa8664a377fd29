"""Asks the application who sent a request."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Scope

from wowquery.errors import Forbidden, SettingsError, Unauthenticated
from wowquery.model.caller import Caller
from wowquery.settings import QueryProperties

Resolver: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]

_ANYONE = Caller()


def chosen_resolver(given: Resolver | None, tokens: Resolver | None, query: QueryProperties) -> Resolver:
    if given is not None and not callable(given):
        raise SettingsError(
            f"caller= is a {type(given).__name__}: give a function from a request to a Caller"
        )
    if resolver := given or tokens:
        return resolver
    if query.require_authenticated_scope:
        raise SettingsError(
            "nothing authenticates the HTTP routes: set wow.http.jwt.key or wow.http.jwt.jwks-url, "
            "pass a resolver to plane.asgi(caller=...), or turn off wow.query.require-authenticated-scope"
        )
    return lambda _: _ANYONE


async def authenticate(resolver: Resolver, scope: Scope, body: bytes) -> Caller:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    try:
        found = resolver(Request(scope, replay))
        caller = await found if not isinstance(found, Caller) and isawaitable(found) else found
    except HTTPException as refusal:
        # An application's own security code refuses with these.
        if refusal.status_code not in (401, 403):
            raise
        raise (Unauthenticated if refusal.status_code == 401 else Forbidden)(str(refusal.detail)) from None
    if caller is None:
        raise Unauthenticated("the request is not authenticated")
    if not isinstance(caller, Caller):
        raise TypeError(f"the resolver returned a {type(caller).__name__}: return a Caller, or None")
    return caller
