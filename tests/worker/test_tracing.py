"""Spans, as a receiver gets them over OTLP and reads them with OpenTelemetry's own schema."""

import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

import shoal
from programs import run_script

PROGRAM = """
    import asyncio, sys
    from opentelemetry import baggage, context, trace
    import shoal

    def span(name):
        return trace.get_tracer("program").start_as_current_span(name)

    @shoal.remote
    def leaf(number):
        with span("own"):
            return number, baggage.get_baggage("tenant")

    @shoal.remote
    def branch(*args, **kwargs):
        assert (args, kwargs) == ((1,), {"b": 2})
        return shoal.get(leaf.remote(3))

    @shoal.remote(max_retries=1, retry_exceptions=True)
    def fail():
        raise KeyError("gone")

    @shoal.remote
    def count():
        yield 1
        with span("between"):
            yield from [2]

    @shoal.remote
    class Plain:
        def __init__(self, **kwargs):
            assert not kwargs

        def ask(self):
            return shoal.get(leaf.remote(4))

    @shoal.remote
    class Async:
        async def __init__(self):
            pass

        async def nap(self, name):
            await asyncio.sleep(0.01)
            with span(name):
                pass

        async def stream(self):
            yield await leaf.remote(5)

    shoal.init("local", num_cpus=2, include_dashboard=False)
    context.attach(baggage.set_baggage("tenant", "a"))
    with span("main"):
        assert shoal.get(branch.remote(shoal.put(1), b=2)) == (3, "a")
        try:
            shoal.get(fail.remote())
        except KeyError:
            pass
        assert [shoal.get(each) for each in count.remote()] == [1, 2]
        other = Async.remote()
        shoal.get([other.nap.remote("first"), other.nap.remote("second")])
        assert [shoal.get(each) for each in other.stream.remote()] == [(5, "a")]
        plain = Plain.remote()
        shoal.get(plain.ask.remote())
        shoal.kill(plain)
        print(shoal.get_runtime_context().get_job_id())
"""


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """Nothing is exported by the clock, so each span that arrives was flushed before an end."""
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = environment(server.server_port, OTEL_BSP_SCHEDULE_DELAY="600000")
        try:
            output, errors = run_script(tmp_path_factory.mktemp("traced"), PROGRAM, env=env)
        finally:
            server.shutdown()
    return spans, output.strip(), errors


def environment(port, **more):
    where = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "no_proxy": "127.0.0.1"}
    return {**os.environ, "SHOAL_TRACING": "1", **where, **more}


def lineages(spans):
    by_id = {span.span_id: span for span in spans}

    def lineage(span):
        above = f"{lineage(by_id[span.parent_span_id])} > " if span.parent_span_id else ""
        return above + span.name

    return [lineage(span) for span in spans]


def attributes(span):
    return {each.key: each.value.string_value or each.value.int_value for each in span.attributes}


def test_one_trace_runs_through_tasks_actors_coroutines_and_generators(traced):
    spans, _, errors = traced
    leaf = "submit leaf > run leaf > own"
    assert len({span.trace_id for span in spans}) == 1
    assert set(lineages(spans)) >= {
        f"main > submit branch > run branch > {leaf}",
        "main > submit count > run count > between",
        "main > submit Plain.__init__ > run Plain.__init__",
        f"main > submit Plain.ask > run Plain.ask > {leaf}",
        "main > submit Async.__init__ > run Async.__init__",
        "main > submit Async.nap > run Async.nap > first",
        "main > submit Async.nap > run Async.nap > second",
        f"main > submit Async.stream > run Async.stream > {leaf}",
    }
    assert len({span.parent_span_id for span in spans if span.name in ("first", "second")}) == 2
    assert "Failed to detach" not in errors


def test_each_attempt_has_a_span_with_its_ids_and_its_error(traced):
    spans, job_id, _ = traced
    (submitted,) = [span for span in spans if span.name == "submit fail"]
    runs = [span for span in spans if span.name == "run fail"]
    assert sorted(attributes(span)["shoal.task.attempt"] for span in runs) == [0, 1]
    assert submitted.kind == Span.SPAN_KIND_PRODUCER
    for span in runs:
        assert (span.kind, span.parent_span_id) == (Span.SPAN_KIND_CONSUMER, submitted.span_id)
        assert attributes(span)["shoal.task.id"] == attributes(submitted)["shoal.task.id"]
        assert attributes(span)["shoal.job.id"] == job_id
        assert attributes(span.events[0])["exception.type"] == "KeyError"
    assert [span for span in spans if span.status.code == Status.STATUS_CODE_ERROR] == runs


def test_a_receiver_that_never_answers_delays_no_call_and_the_end_only_briefly(tmp_path):
    source = """
        import time, shoal
        shoal.init("local", num_cpus=1, include_dashboard=False)
        assert shoal.get(shoal.remote(lambda: 1).remote()) == 1
        began = time.monotonic()
        shoal.shutdown()
        print(time.monotonic() - began)
    """
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        env = environment(deaf.getsockname()[1], OTEL_EXPORTER_OTLP_TIMEOUT="600")
        output, errors = run_script(tmp_path, source, env=env)
    assert float(output) < 20
    assert "Spans may be lost" in errors


def test_a_hook_runs_in_each_process_and_a_worker_where_it_fails_still_works(tmp_path):
    (tmp_path / "hooks.py").write_text(
        "import os\nran = []\ndef set_up():\n    ran.append(1 / int(os.getenv('DIVISOR', 1)))\n"
    )
    source = """
        import hooks, shoal
        shoal.init("local", num_cpus=1, include_dashboard=False,
                   _tracing_startup_hook="hooks:set_up")
        ran = shoal.remote(lambda: len(hooks.ran))
        broken = ran.options(runtime_env={"env_vars": {"DIVISOR": "0"}})
        print(len(hooks.ran), *(shoal.get(each.remote()) for each in (ran, ran, broken, broken)))
    """
    output, errors = run_script(tmp_path, source)
    assert output.splitlines()[-1] == "1 1 1 0 0"
    assert errors.count("This worker makes no spans. ZeroDivisionError") == 1


def test_nothing_of_it_is_loaded_unless_asked_for(local):
    def loaded():
        import sys

        return [name for name in sys.modules if "opentelemetry" in name or "worker.tracing" in name]

    assert shoal.get(shoal.remote(loaded).remote()) == []


@pytest.mark.parametrize(
    ("switch", "hook", "why"),
    [("yes please", None, "must be 1 or 0"), ("", "no colon", "module:function")],
)
def test_bad_options_are_refused_before_anything_starts(
    disconnected, monkeypatch, switch, hook, why
):
    monkeypatch.setenv("SHOAL_TRACING", switch)
    with pytest.raises(ValueError, match=why):
        shoal.init("local", _tracing_startup_hook=hook)


def test_a_driver_without_the_packages_is_told_what_to_install(tmp_path):
    source = """
        import sys, shoal
        sys.modules["opentelemetry"] = None
        try:
            shoal.init("local")
        except ImportError as error:
            print(error)
    """
    assert "shoal[tracing]" in run_script(tmp_path, source, env=environment(1))[0]
