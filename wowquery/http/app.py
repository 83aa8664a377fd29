"""The ASGI application."""

import asyncio
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from wowquery.errors import NotFound, PlaneClosed, WowError
from wowquery.http.app_state import AppState
from wowquery.http.authentication import Resolver, ResolverRequest, authenticate
from wowquery.http.connection import read_body, while_connected
from wowquery.http.console import console_file, is_console
from wowquery.http.event_streams import EventBatches
from wowquery.http.headers import read_headers
from wowquery.http.openapi.document import HEALTH
from wowquery.http.responses import RETRY, MethodNotAllowed, Response, problem, uncached_json
from wowquery.http.routes.table import find_route
from wowquery.http.routing import RouteRequest, UrlParameters
from wowquery.model.aggregate import ModelRef

_DRAIN = 5.0
"""Seconds that a closing plane gives the requests under way."""
_LEFT = Response(499, ())
"""Nobody reads it, but middleware raises an error if there is no response at all."""


class QueryApp:
    """It can be made and mounted at any time, and answers while its plane is open."""

    def __init__(
        self,
        lifespan: Callable[[], AbstractAsyncContextManager[None]],
        caller: Resolver | None,
        models: Iterable[ModelRef] | None,
    ) -> None:
        self._lifespan = lifespan
        self._caller = caller
        self._models = None if models is None else [models] if isinstance(models, str) else list(models)
        self._open = False
        self._site: AppState | None = None
        self._running = 0

    def start(self, build: Callable[..., AppState | None], exits: AsyncExitStack) -> None:
        """`build` gives `None` if the plane answers no queries."""
        self._site = build(caller=self._caller, models=self._models)
        self._open = True
        exits.push_async_callback(self._stop)

    async def _stop(self) -> None:
        site, self._site, self._open = self._site, None, False
        if site is not None:
            site.streams.stop()
            await site.health.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN):
                while self._running:  # noqa: ASYNC110 - an event would cost each request, and belong to one loop
                    await asyncio.sleep(0.005)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            self._running += 1
            try:
                await self._respond(scope, receive, send)
            finally:
                self._running -= 1
        elif scope["type"] == "lifespan":
            await self._live(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            reply = await self._reply(scope, receive, send)
        except ClientDisconnect:
            reply = _LEFT
        except Exception as error:
            reply = problem(error)
        if reply is not None:
            # Some servers raise this for a client that has left.
            with suppress(OSError):
                await reply.send(send, scope["method"])

    async def _reply(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """`None` if a stream has been sent."""
        site, path = self._site, _route_path(scope)
        if site is None and self._open:
            raise NotFound("wow.query.enabled is off, so there are no routes")
        if path == HEALTH:
            return await _health(scope["method"], site)
        if site is None:
            raise PlaneClosed("the plane is not open: try again, or give the application plane.lifespan")
        if site.settings.http.console.enabled and is_console(path):
            return console_file(scope["method"], path)
        headers = read_headers(scope["headers"])
        body = await read_body(receive, headers, site.settings.http.max_body_size)
        answer = await while_connected(receive, _answer(site, scope, path, headers, body))
        if isinstance(answer, Response):
            return answer
        await site.streams.serve(answer, receive, send)
        return None

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        phase = "startup"
        try:
            async with self._lifespan():
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except Exception as error:
            message = str(error) if isinstance(error, WowError) else traceback.format_exc()
            await send({"type": f"lifespan.{phase}.failed", "message": message})
            raise
        await send({"type": "lifespan.shutdown.complete"})


async def _answer(
    site: AppState, scope: Scope, path: str, headers: dict[str, str], body: bytes
) -> Response | EventBatches:
    request = ResolverRequest(scope, body)
    caller = await authenticate(site.resolver, request)
    route, segments = find_route(scope["method"], path)
    parameters = UrlParameters(scope["query_string"], route.parameters, request.asked)
    return await route.answer(
        RouteRequest(site, scope, headers, body, caller, route.kind, segments, parameters)
    )


async def _health(method: str, site: AppState | None) -> Response:
    if method not in ("GET", "HEAD"):
        raise MethodNotAllowed("GET, HEAD")
    if site is not None and not site.streams.stopping and await site.health.is_up():
        return uncached_json(b'{"status":"up"}')
    down = uncached_json(b'{"status":"down"}')
    return Response(503, [*down.headers, RETRY], down.body)


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    if not path.startswith(f"{prefix}/"):
        # `FastAPI(root_path=...)` names a proxy's prefix without putting it in the path.
        prefix = prefix.removeprefix(scope.get("app_root_path", prefix))
    return path.removeprefix(prefix)
