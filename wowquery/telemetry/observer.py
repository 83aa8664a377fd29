"""Times each read and write, for OpenTelemetry and for the slow-query log."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from math import inf
from time import perf_counter
from typing import TypeVar

from opentelemetry import metrics, trace

from wowquery.errors import WowError
from wowquery.language.queries import Query
from wowquery.planning.context import RecordRules
from wowquery.telemetry import gauges
from wowquery.telemetry.query_shape import shape_of

T = TypeVar("T")

logger = logging.getLogger("wowquery.slow")

_SDK_CHECK_SECONDS = 0.01
"""How often to look for an SDK. That reads the environment, which costs too much for every read."""
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Observer:
    """Wraps each read and write of a plane in a span and a duration metric, and logs slow reads."""

    def __init__(self, slow_threshold: timedelta) -> None:
        self._slow_seconds = slow_threshold.total_seconds() or inf
        self._tracer = trace.get_tracer("wowquery")
        self._reads, self._writes = _instruments(metrics.get_meter_provider())
        self._has_sdk = False
        self._next_sdk_check = -inf

    def has_sdk(self) -> bool:
        """Say whether the application has set up an OpenTelemetry SDK. Until it has, nothing is recorded."""
        if not self._has_sdk and perf_counter() >= self._next_sdk_check:
            self._has_sdk = _is_sdk(trace.get_tracer_provider()) or _is_sdk(metrics.get_meter_provider())
            if not self._has_sdk:
                self._next_sdk_check = perf_counter() + _SDK_CHECK_SECONDS
        return self._has_sdk

    async def read(
        self, operation: str, rules: RecordRules, entry: str, query: Query | None, work: Awaitable[T]
    ) -> T:
        """Await a read, record it, and log it on `wowquery.slow` if it took too long."""
        began, failure = perf_counter(), None
        try:
            if began < self._next_sdk_check or not self.has_sdk():
                return await work
            labels = {"wow.records": rules.schema.kind, "wow.entry": entry}
            with self._span_and_duration(self._reads, operation, rules.schema.model, labels) as span:
                if query is not None and span.is_recording():
                    span.set_attribute("wow.query.shape", shape_of(query, rules))
                return await work
        except BaseException as error:
            failure = _outcome(error)
            raise
        finally:
            if (seconds := perf_counter() - began) >= self._slow_seconds:
                logger.warning(
                    "slow query: %.0f ms, model=%s records=%s entry=%s operation=%s outcome=%s shape=%s",
                    *(seconds * 1000, rules.schema.model, rules.schema.kind, entry, operation),
                    *(failure or "ok", "-" if query is None else shape_of(query, rules)),
                )

    async def write(self, operation: str, model: str, work: Awaitable[T]) -> T:
        """Await an append or an erasure, and record it."""
        if not self.has_sdk():
            return await work
        with self._span_and_duration(self._writes, operation, model, {}):
            return await work

    @contextmanager
    def _span_and_duration(
        self, durations: metrics.Histogram, operation: str, model: str, labels: dict[str, str]
    ) -> Iterator[trace.Span]:
        began, outcome = perf_counter(), "ok"
        labels = {"wow.operation": operation, "wow.model": model, **labels}
        # An error's text may quote an operand or an id, so only its code is recorded.
        with self._tracer.start_as_current_span(
            f"{operation} {model}", attributes=labels, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except BaseException as error:
                outcome = _outcome(error)
                if outcome == "error" or (isinstance(error, WowError) and error.status >= 500):
                    span.set_status(trace.StatusCode.ERROR, outcome)
                raise
            finally:
                span.set_attribute("wow.outcome", outcome)
                durations.record(perf_counter() - began, {**labels, "wow.outcome": outcome})


@cache
def _instruments(provider: metrics.MeterProvider) -> tuple[metrics.Histogram, metrics.Histogram]:
    """Create the histograms of reads and writes, and the gauges, once for each provider.

    Instruments of the API's stand-in provider pass themselves on to an SDK that is set up later.
    """
    meter = provider.get_meter("wowquery")
    gauges.register_gauges(meter)
    reads, writes = (
        meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS)
        for name, description in (
            ("wow.query.duration", "How long a read took, with its waits."),
            ("wow.write.duration", "How long an append or an erasure took."),
        )
    )
    return reads, writes


def _is_sdk(provider: object) -> bool:
    """Tell an SDK's provider from the API's own, which are stand-ins that record nothing."""
    return not type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


def _outcome(error: BaseException) -> str:
    if isinstance(error, WowError):
        return error.code
    return "cancelled" if isinstance(error, asyncio.CancelledError) else "error"
