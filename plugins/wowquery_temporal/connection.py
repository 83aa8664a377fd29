"""Gives each process a client of Temporal, and translates the client's errors."""

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any, TypeAlias, TypeVar

from temporalio.api.errordetails.v1 import NotFoundFailure
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, ServiceClient

from wowquery import ModelError, StorageFailed, StorageUnavailable

T = TypeVar("T")

ClientGiven: TypeAlias = Client | str | Callable[[], Awaitable[Client] | Client]
"""A client, a server's `host:port`, or a function that makes a client."""

_CALL_TIMEOUT = timedelta(seconds=20)
_LOST_CONNECTION = RPCStatusCode.UNAVAILABLE, RPCStatusCode.CANCELLED, RPCStatusCode.UNKNOWN
_PASSING = (
    *_LOST_CONNECTION,
    *(RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.RESOURCE_EXHAUSTED),
    *(RPCStatusCode.ABORTED, RPCStatusCode.INTERNAL),
)


class ClientFactory:
    """Makes clients from what a model was declared with."""

    def __init__(self, model: str, given: ClientGiven, namespace: str | None) -> None:
        if not (isinstance(given, Client | str) or callable(given)) or given == "":
            raise ModelError(
                f'{model}: give a Temporal Client, an address such as "localhost:7233", or a function that '
                f"makes a client, not {type(given).__name__}"
            )
        if namespace is not None and not isinstance(given, str):
            raise ModelError(f"{model}: namespace goes with an address, since a client has its own: drop it")
        self._model = model
        self._given = given
        self._namespace = namespace or "default"
        self._made = (os.getpid(), given) if isinstance(given, Client) else None

    async def connect(self) -> Client:
        """A client for this process. One that was made before a fork is connected again."""
        given, pid = self._given, os.getpid()
        if isinstance(given, str):
            return await Client.connect(given, namespace=self._namespace, runtime=_runtime_of(pid))
        if self._made is not None and self._made[0] != pid:
            config = replace(self._made[1].service_client.config, runtime=_runtime_of(pid))
            return _with_service(self._made[1], await ServiceClient.connect(config))
        made = given if isinstance(given, Client) else given()
        client = await made if inspect.isawaitable(made) else made
        if not isinstance(client, Client):
            raise ModelError(f"{self._model}: its function gave a {type(client).__name__}: return a Client")
        self._made = pid, client
        return client


class Connection:
    """One plane's client. It connects on first use, so that a server that is away does not stop the start."""

    def __init__(self, model: str, factory: ClientFactory) -> None:
        self._model = model
        self._factory = factory
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def client(self) -> Client:
        """The client. Raises `StorageUnavailable` if it cannot connect."""
        async with self._connecting:
            if self._client is None:
                with self.translating():
                    self._client = await self._factory.connect()
            return self._client

    async def read(self, method: str, request: Any) -> Any:
        """Make a call of the workflow service that changes nothing. Use it within `translating`.

        The client's own retries would hide for ten seconds that the server is away.
        """
        client = await self.client()
        request.namespace, call = client.namespace, getattr(client.workflow_service, method)
        try:
            return await call(request, timeout=_CALL_TIMEOUT)
        except RPCError as error:
            if error.status not in _LOST_CONNECTION:
                raise
        # Servers close their connections every few minutes, and the next call opens another.
        return await call(request, timeout=_CALL_TIMEOUT)

    @contextmanager
    def translating(self, unavailable: type[StorageUnavailable] = StorageUnavailable) -> Iterator[None]:
        """Turn the client's errors into ours. The server's text may quote a value, so it stays the cause."""
        try:
            yield
        except RPCError as error:
            if error.status in _PASSING:
                raise unavailable(
                    f"Temporal is unavailable for {self._model} ({error.status.name})"
                ) from error
            raise StorageFailed(
                f"Temporal refused a call for {self._model} ({error.status.name}): check the namespace and "
                "the client's rights"
            ) from error
        except RuntimeError as error:
            # The SDK has no class for this.
            if not str(error).startswith("Failed client connect"):
                raise
            raise StorageUnavailable(f"Temporal is unavailable for {self._model} (no connection)") from error


def is_run_missing(error: RPCError) -> bool:
    """Whether an error says that there is no such run, or no such open one, rather than no such namespace."""
    details = error.grpc_status.details if error.status == RPCStatusCode.NOT_FOUND else ()
    return any(each.Is(NotFoundFailure.DESCRIPTOR) for each in details)


def is_invalid(error: RPCError) -> bool:
    """Whether an error says that the request is at fault, as one is that is too large."""
    is_too_large = error.status == RPCStatusCode.RESOURCE_EXHAUSTED and "larger than max" in error.message
    return is_too_large or error.status == RPCStatusCode.INVALID_ARGUMENT


def with_request_fields(client: Client, method: str, **fields: str | None) -> Client:
    """A client that sets these fields, unless they are `None`, in each request of one method.

    The SDK has no arguments for them, and a request made by hand would miss the client's interceptors.
    """
    if not (given := {name: value for name, value in fields.items() if value is not None}):
        return client
    call = getattr(client.workflow_service, method)

    def call_with_fields(request: Any, **options: Any) -> Any:
        request.MergeFrom(type(request)(**given))
        return call(request, **options)

    service = copy(client.service_client)
    service.workflow_service = copy(service.workflow_service)
    setattr(service.workflow_service, method, call_with_fields)
    return _with_service(client, service)


def _with_service(client: Client, service: ServiceClient) -> Client:
    config = client.config()
    config["service_client"] = service
    return Client(**config)


@cache
def _runtime_of(pid: int) -> Runtime:
    """A runtime for one process. The SDK's default one may have been made before a fork, and be dead."""
    return Runtime(telemetry=TelemetryConfig())
