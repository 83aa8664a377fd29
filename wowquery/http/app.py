"""The ASGI application that `plane.asgi()` returns.

It answers the health check and the console itself. For any other request it reads the body, authenticates the
caller, and calls a route from `wowquery.http.routes`.
"""

import asyncio
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from wowquery.errors import NotFound, PlaneClosed, WowError
from wowquery.http.app_state import AppState
from wowquery.http.authentication import Resolver, ResolverRequest, authenticate
from wowquery.http.connection import read_body
from wowquery.http.console import console_file, is_console
from wowquery.http.event_streams import EventBatches
from wowquery.http.headers import read_headers
from wowquery.http.responses import RETRY_AFTER, MethodNotAllowed, Response, problem_response, uncached_json
from wowquery.http.routes.openapi_document import HEALTH_PATH
from wowquery.http.routes.table import ROUTES
from wowquery.http.routing import Router, RouteRequest, UrlParameters
from wowquery.model.aggregate import ModelRef

_ROUTER = Router(ROUTES)
_DRAIN_SECONDS = 5.0
"""How long a closing plane gives the requests under way."""
_CLIENT_LEFT = Response(499, ())
"""The response to a client that has left. Nobody reads it, but middleware raises an error if there is
none."""


class QueryApp:
    """An ASGI application that serves a plane's queries. Get one from `plane.asgi()`.

    It can be made and mounted at any time, and answers 503 while its plane is not open. Served directly, it
    opens and closes the plane in its lifespan.
    """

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
        self._app_state: AppState | None = None
        self._running = 0

    def start(self, build: Callable[..., AppState | None], exits: AsyncExitStack) -> None:
        """Begin to answer, until `exits` closes. The plane calls this as it opens.

        `build` makes the `AppState`, or gives `None` if the plane answers no queries.
        """
        self._app_state = build(caller=self._caller, models=self._models)
        self._open = True
        exits.push_async_callback(self._stop)

    async def _stop(self) -> None:
        app_state, self._app_state, self._open = self._app_state, None, False
        if app_state is not None:
            app_state.streams.stop()
            await app_state.health.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._running:  # noqa: ASYNC110 - an event would cost each request, and belong to one loop
                    await asyncio.sleep(0.005)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one ASGI connection: a request, or the server's lifespan. A WebSocket is closed."""
        if scope["type"] == "http":
            self._running += 1
            try:
                await self._respond(scope, receive, send)
            finally:
                self._running -= 1
        elif scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._dispatch(scope, receive, send)
        except ClientDisconnect:
            response = _CLIENT_LEFT
        except Exception as error:
            response = problem_response(error)
        if response is not None:
            # Some servers raise this for a client that has left.
            with suppress(OSError):
                await response.send(send, scope["method"])

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """Return the response to a request, or `None` if it was answered with a stream of events."""
        app_state, path = self._app_state, _route_path(scope)
        if app_state is None and self._open:
            raise NotFound("wow.query.enabled is off, so there are no routes")
        if path == HEALTH_PATH:
            return await _health_response(scope["method"], app_state)
        if app_state is None:
            raise PlaneClosed("the plane is not open: try again, or give the application plane.lifespan")
        if app_state.settings.http.console.enabled and is_console(path):
            return console_file(scope["method"], path)
        headers = read_headers(scope["headers"])
        body = await read_body(receive, headers, app_state.settings.http.max_body_size)
        work = _call_route(app_state, scope, path, headers, body)
        answer = await app_state.disconnects.while_connected(receive, work)
        if isinstance(answer, Response):
            return answer
        await app_state.streams.serve(answer, receive, send)
        return None

    async def _run_lifespan(self, receive: Receive, send: Send) -> None:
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


async def _call_route(
    app_state: AppState, scope: Scope, path: str, headers: dict[str, str], body: bytes
) -> Response | EventBatches:
    request = ResolverRequest(scope, body)
    caller = await authenticate(app_state.resolver, request)
    route, path_parameters = _ROUTER.find(scope["method"], path)
    parameters = UrlParameters(scope["query_string"], route.parameters, request.parameters_read)
    return await route.handle(
        RouteRequest(app_state, scope, headers, body, caller, route.kind, path_parameters, parameters)
    )


async def _health_response(method: str, app_state: AppState | None) -> Response:
    if method not in ("GET", "HEAD"):
        raise MethodNotAllowed("GET, HEAD")
    if app_state is not None and not app_state.streams.stopping and await app_state.health.is_up():
        return uncached_json(b'{"status":"up"}')
    down = uncached_json(b'{"status":"down"}')
    return Response(503, [*down.headers, RETRY_AFTER], down.body)


def _route_path(scope: Scope) -> str:
    """Return the request's path without the prefix under which the application is mounted."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    if not path.startswith(f"{prefix}/"):
        # `FastAPI(root_path=...)` names a proxy's prefix without putting it in the path.
        prefix = prefix.removeprefix(scope.get("app_root_path", prefix))
    return path.removeprefix(prefix)
