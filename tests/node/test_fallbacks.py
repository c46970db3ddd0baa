"""`fallback_strategy` on real nodes."""

import pytest

import shoal
from shoal.cluster_utils import Cluster
from shoal.util import placement_group, remove_placement_group
from shoal.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    NodeLabelSchedulingStrategy,
    NotIn,
)
from steering import PATIENCE_S, eventually


def here():
    return shoal.get_runtime_context().get_node_labels()["zone"]


@shoal.remote(num_cpus=1)
class Resident:
    def zone(self):
        return here()


def as_task(**options):
    return shoal.remote(here).options(**options).remote()


def as_actor(**options):
    return Resident.options(**options).remote().zone.remote()


def wanting(first, *others):
    fallbacks = [{"label_selector": {"zone": zone}} for zone in others]
    return {"label_selector": {"zone": first}, "fallback_strategy": fallbacks}


def zone_of(ref):
    return shoal.get(ref, timeout=PATIENCE_S)


@pytest.fixture(scope="module")
def zones():
    shoal.shutdown()
    cluster = Cluster()
    nodes = {zone: cluster.add_node(num_cpus=1, labels={"zone": zone}) for zone in "abc"}
    yield cluster, nodes
    shoal.shutdown()
    cluster.shutdown()


@pytest.fixture(autouse=True)
def _idle(zones):
    shoal.init(zones[0].address, ignore_reinit_error=True)
    eventually(lambda: shoal.available_resources().get("CPU") == shoal.cluster_resources()["CPU"])


@pytest.fixture(params=[as_task, as_actor])
def run(request):
    return request.param


def test_the_first_selector_that_a_node_suits_is_taken(run):
    assert zone_of(run(**wanting("c", "a"))) == "c"
    assert zone_of(run(**wanting("x", "y", "b", "a"))) == "b"


def test_an_empty_selector_falls_back_to_any_node(run):
    anywhere = [{"label_selector": {}}]
    assert zone_of(run(label_selector={"zone": "x"}, fallback_strategy=anywhere)) in "abc"


def test_work_falls_back_from_a_node_that_is_full(run):
    resident = Resident.options(label_selector={"zone": "b"}).remote()
    assert zone_of(resident.zone.remote()) == "b"
    assert zone_of(run(**wanting("b", "c"))) == "c"


def test_waiting_work_takes_whichever_node_gets_room(run):
    residents = [Resident.options(label_selector={"zone": zone}).remote() for zone in "bc"]
    shoal.get([each.zone.remote() for each in residents])
    ref = run(**wanting("b", "c"))
    eventually(lambda: shoal.explain(ref).count("held by: actor Resident") == 2)
    shoal.kill(residents[1])
    assert zone_of(ref) == "c"


def test_a_scheduling_strategy_binds_the_fallbacks_too(run, zones):
    not_a = NodeLabelSchedulingStrategy({"zone": NotIn("a")})
    assert zone_of(run(scheduling_strategy=not_a, **wanting("x", "a", "b"))) == "b"
    tied = NodeAffinitySchedulingStrategy(zones[1]["c"].node_id, soft=False)
    assert zone_of(run(scheduling_strategy=tied, **wanting("x", "a", "c"))) == "c"


def test_in_a_group_a_fallback_chooses_among_its_nodes(run):
    group = placement_group([{"CPU": 1}] * 3, "STRICT_SPREAD")
    assert zone_of(run(placement_group=group, **wanting("x", "b"))) == "b"
    remove_placement_group(group)


def test_work_that_no_selector_suits_says_why_and_waits_for_a_node(run, zones):
    zone = run.__name__
    ref = run(**wanting("x", zone))
    text = eventually(lambda: "As a fallback" in (text := shoal.explain(ref)) and text)
    assert '{"zone": "x"}' in text and f'{{"zone": "{zone}"}}' in text
    zones[0].add_node(num_cpus=1, labels={"zone": zone})
    assert zone_of(ref) == zone
