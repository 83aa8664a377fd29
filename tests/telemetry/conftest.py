import time

import pytest
from opentelemetry import metrics, trace
from opentelemetry.metrics import _internal
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.util._once import Once


class Sdk:
    def __init__(self):
        self._spans = InMemorySpanExporter()
        self._metrics = InMemoryMetricReader()

    def set_up(self, spans=True):
        if spans:
            provider = TracerProvider(shutdown_on_exit=False)
            provider.add_span_processor(SimpleSpanProcessor(self._spans))
            trace.set_tracer_provider(provider)
        metrics.set_meter_provider(MeterProvider([self._metrics], shutdown_on_exit=False))
        # An open plane looks for an SDK every 10 ms.
        time.sleep(0.011)

    @property
    def spans(self):
        return self._spans.get_finished_spans()

    def points(self, name):
        """By the values of their labels, in the order of the labels' names."""
        collected = self._metrics.get_metrics_data()
        return {
            tuple(value for _, value in sorted(point.attributes.items())): point
            for resource in (collected.resource_metrics if collected else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        }

    def values(self, name):
        return {labels: point.value for labels, point in self.points(name).items()}

    def everything(self):
        return "".join(span.to_json() for span in self.spans) + self._metrics.get_metrics_data().to_json()


@pytest.fixture
def sdk(monkeypatch):
    """The API takes providers once in a process, so each test gets its globals afresh."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(_internal, "_METER_PROVIDER", None)
    monkeypatch.setattr(_internal, "_METER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(_internal, "_PROXY_METER_PROVIDER", _internal._ProxyMeterProvider())
    return Sdk()
