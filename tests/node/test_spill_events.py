from types import SimpleNamespace

from manual_clock import ManualClock
from shoal.model import ids
from shoal.node.spill_events import LONGEST_PAUSE_S, SpillEvents

NODE = SimpleNamespace(name="full", id=ids.new_node_id("10.0.0.1", 1))


def test_a_day_of_spilling_is_a_few_events_that_add_up():
    clock, events = ManualClock(), []
    spills = SpillEvents(clock, NODE, events.append)
    for _ in range(24 * 360):
        spills.on_spilled(1, 100)
        clock.advance(10)
    clock.run()
    assert len(events) < 35
    assert sum(each.details["objects"] for each in events) == 24 * 360
    clock.advance(LONGEST_PAUSE_S)
    spills.on_spilled(2, 100)
    clock.advance(1)
    assert "has spilled 2 objects" in events[-1].message


def test_a_disk_that_fails_again_and_again_is_told_of_once_a_minute():
    clock, events = ManualClock(), []
    spills = SpillEvents(clock, NODE, events.append)
    for _ in range(100):
        spills.on_failed("/disk: it is full")
        clock.advance(1)
    assert [(each.kind, each.severity) for each in events] == [("SPILL_FAILED", "ERROR")] * 2
