"""Where a process's spans go, and getting the last of them there before it ends."""

from __future__ import annotations

import os
import pkgutil
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from opentelemetry import trace

# A worker may be killed without warning, so it holds spans for less long than the SDK's 5 s.
_EXPORT_DELAY_MS = 500
_QUEUED_SPANS = 32_768
_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter:OTLPSpanExporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter:OTLPSpanExporter",
}
_hooks_run: set[str] = set()


def set_up(hook: str) -> None:
    """Run the hook, once. Without one, export by OTLP, unless the program has set a provider."""
    if hook:
        if hook not in _hooks_run:
            pkgutil.resolve_name(hook)()
            _hooks_run.add(hook)
    elif isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        _export_by_otlp()


def _export_by_otlp() -> None:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"process.pid": os.getpid()})
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "shoal"}))
    processor = BatchSpanProcessor(
        _exporter(),
        max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS,
        schedule_delay_millis=None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else _EXPORT_DELAY_MS,
    )
    # Its own hook at exit would wait 30 s for a receiver that is down.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)


def _exporter() -> Any:
    protocol = (
        os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    if protocol not in _EXPORTERS:
        raise ValueError(f"The OTLP protocol must be http/protobuf or grpc, not {protocol!r}.")
    try:
        return pkgutil.resolve_name(_EXPORTERS[protocol])()
    except (ImportError, AttributeError) as error:
        package = f"opentelemetry-exporter-otlp-proto-{protocol.partition('/')[0]}"
        raise ImportError(f"{package} is missing") from error


class Flusher:
    """The SDK's flush ignores its timeout, and no thread can be started as Python exits."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._last = threading.Event()
        self._last.set()
        threading.Thread(target=self._serve, name="shoal-spans", daemon=True).start()

    def flush(self, patience_s: float) -> bool:
        """False if it took too long. While one is stuck, no other is waited for."""
        if not self._last.is_set():
            return False
        done = self._last = threading.Event()
        self._requests.put(done.set)
        return done.wait(patience_s)

    def _serve(self) -> None:
        while True:
            done = self._requests.get()
            with suppress(Exception):  # the API's own provider has nothing to flush
                trace.get_tracer_provider().force_flush()  # type: ignore[attr-defined]
            done()
