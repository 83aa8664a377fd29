"""`wowquery serve`: serves a plane's HTTP routes with uvicorn. `wowquery demo` uses the same server."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from wowquery.cli.failures import CommandError
from wowquery.cli.output import print_message
from wowquery.cli.project import Project, models_of
from wowquery.plane import QueryPlane

if TYPE_CHECKING:
    from wowquery.http.authentication import Resolver

LOOPBACK = "127.0.0.1"
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")]

_SHUTDOWN_GRACE = 10
"""Seconds that a stopping server gives its connections."""


def serve(
    context: typer.Context,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="0.0.0.0 serves other machines too.")
    ] = LOOPBACK,
    port: Port = 8000,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request.")] = False,
) -> None:
    """Serve the HTTP routes until SIGINT or SIGTERM."""
    plane = Project.of(context).make_plane(serves=True)
    names = ", ".join(model.name for model in models_of(plane))
    if not plane.settings.query.enabled:
        raise CommandError("wow.query.enabled is off, so there are no routes to serve")
    logging.getLogger("uvicorn.access").setLevel(logging.INFO if access_log else logging.WARNING)
    run_server(
        plane, None, host, port, lambda url: print_message(f"Serving {names} at {url}. Stop with Ctrl-C.")
    )


def run_server(
    plane_context: AbstractAsyncContextManager[QueryPlane],
    caller: "Resolver | None",
    host: str,
    port: int,
    announce: Callable[[str], None],
) -> None:
    """Open a plane and serve its routes until SIGINT or SIGTERM.

    `caller` finds who sent a request, in the place of what the settings configure. `announce` is given the
    server's URL once the plane is open.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("wowquery.audit").setLevel(logging.INFO)
    with _listen(host, port) as listener, asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(_serve(plane_context, caller, listener, announce))
    print_message("Stopped.")


def _new_loop() -> asyncio.AbstractEventLoop:
    """Make uvloop's event loop where that is installed, and otherwise asyncio's."""
    loop: asyncio.AbstractEventLoop = import_module(
        "uvloop" if find_spec("uvloop") else "asyncio"
    ).new_event_loop()
    return loop


async def _serve(
    plane_context: AbstractAsyncContextManager[QueryPlane],
    caller: "Resolver | None",
    listener: socket.socket,
    announce: Callable[[str], None],
) -> None:
    from uvicorn import Config, Server

    async with plane_context as plane:
        config = Config(
            plane.asgi(caller=caller),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=logging.getLogger("uvicorn.access").isEnabledFor(logging.INFO),
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE,
        )
        server = Server(config)
        # uvicorn raises the signal again as it returns, which would end the process with the plane open.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        host, port = listener.getsockname()[:2]
        announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        await server.serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    if not host:
        raise CommandError("--host is empty: give an address, such as 0.0.0.0 for every interface")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise CommandError(
            f"cannot listen on {host}, port {port}: {error.strerror}. Try another --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
