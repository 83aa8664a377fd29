"""Finds out who sent a request, by calling a *resolver*: a function from a request to a `Caller`."""

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, TypeAlias

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Scope

from wowquery.errors import Forbidden, SettingsError, Unauthenticated
from wowquery.model.caller import Caller
from wowquery.settings import QueryProperties

Resolver: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]
"""Returns the caller of a request, or `None` for a 401. It may be async."""

_ANONYMOUS = Caller()


def choose_resolver(given: Resolver | None, tokens: Resolver | None, query: QueryProperties) -> Resolver:
    """Return the application's own resolver, or else the one for `tokens`.

    With neither, every caller is anonymous, if the settings allow that.
    """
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
    return lambda _: _ANONYMOUS


class ResolverRequest(Request):
    """The request that a resolver is given. Its body has been read already.

    It records which of the URL's parameters the resolver reads, so that the route does not refuse those as
    unknown.
    """

    def __init__(self, scope: Scope, body: bytes) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        super().__init__(scope, replay)
        self.parameters_read: set[str] = set()

    @property
    def query_params(self) -> QueryParams:
        return _RecordingParams(self.scope["query_string"], self.parameters_read)


class _RecordingParams(QueryParams):
    def __init__(self, query: bytes, parameters_read: set[str]) -> None:
        super().__init__(query)
        self._read = parameters_read

    def __getitem__(self, key: str) -> str:
        self._read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return super().__contains__(key)

    def getlist(self, key: Any) -> list[str]:
        self._read.add(key)
        return super().getlist(key)


async def authenticate(resolver: Resolver, request: Request) -> Caller:
    """Call the resolver, and return its caller, or raise `Unauthenticated` or `Forbidden`."""
    try:
        found = resolver(request)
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
