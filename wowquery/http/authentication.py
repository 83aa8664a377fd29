"""Asks the application who sent a request."""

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


class ResolverRequest(Request):
    """A request whose body has been read. It notes which parameters of the URL the resolver asks for."""

    def __init__(self, scope: Scope, body: bytes) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        super().__init__(scope, replay)
        self.asked: set[str] = set()

    @property
    def query_params(self) -> QueryParams:
        return _NotedParams(self.scope["query_string"], self.asked)


class _NotedParams(QueryParams):
    def __init__(self, query: bytes, asked: set[str]) -> None:
        super().__init__(query)
        self._asked = asked

    def __getitem__(self, key: str) -> str:
        self._asked.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._asked.add(key)
        return super().__contains__(key)

    def getlist(self, key: Any) -> list[str]:
        self._asked.add(key)
        return super().getlist(key)


async def authenticate(resolver: Resolver, request: Request) -> Caller:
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
