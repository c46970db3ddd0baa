import json
import time

import shoal


def test_the_timeline_has_a_span_for_each_attempt_that_started(local, tmp_path):
    @shoal.remote(name="traced")
    def work():
        return time.time()

    moments = shoal.get([work.remote() for _ in range(3)])
    never = work.options(num_cpus=99).remote()
    assert shoal.timeline(tmp_path / "trace.json") is None
    events = json.loads((tmp_path / "trace.json").read_text())
    assert events == shoal.timeline()
    spans = sorted(
        (e["args"]["task_id"], e["ts"], e["dur"]) for e in events if e["name"] == "traced"
    )
    for (_, start, duration), moment in zip(spans, moments, strict=True):
        assert start - 1 <= moment * 1e6 <= start + duration + 1
    shoal.cancel(never)


def test_calls_that_overlap_get_a_track_each(local, gate, log):
    @shoal.remote(max_concurrency=3)
    class Threaded:
        def wait(self):
            log.add()
            gate.wait()

    actor = Threaded.remote()
    refs = [actor.wait.remote() for _ in range(3)]
    log.wait_for(3)
    spans = [event for event in shoal.timeline() if event["name"] == "Threaded.wait"]
    assert {span["args"]["state"] for span in spans} == {"RUNNING"}
    assert len({span["tid"] for span in spans}) == len(refs)
