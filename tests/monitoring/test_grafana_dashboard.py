import json
import re
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import shoal
from shoal.util.placement_group import placement_group
from steering import eventually

DASHBOARD = Path(__file__).parents[2] / "monitoring/grafana-dashboard.json"
FROM_KUBERNETES = {"namespace", "shoal_dev_cluster", "instance"}


def wanted():
    """Each metric that a panel reads, alone and with each label that the panel needs of it."""
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", []):
            shown = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
            for metric, selector in re.findall(r"(\w+)\{(.*?)\}", target["expr"]):
                labels = {"", *shown, *re.findall(r"(\w+)!?=", selector)} - FROM_KUBERNETES
                yield from ((metric, label) for label in labels)


def test_a_node_serves_every_metric_and_label_that_the_panels_read(cluster):
    head = cluster.add_node(num_cpus=1, num_gpus=1).started
    shoal.init(cluster.address)
    _work = [
        shoal.remote(type("Actor", (), {})).remote(),
        shoal.remote(num_cpus=2)(lambda: None).remote(),
        placement_group([{"CPU": 1}]),
    ]

    def served():
        url = f"http://{head.node_ip_address}:{head.metrics_export_port}/metrics"
        with urllib.request.urlopen(url) as page:
            families = text_string_to_metric_families(page.read().decode())
        samples = [sample for family in families for sample in family.samples]
        return {(sample.name, label) for sample in samples for label in ["", *sample.labels]}

    eventually(lambda: {("ray_tasks", ""), ("ray_placement_groups", "")} <= served())
    assert len(needed := set(wanted())) > 20
    assert needed - served() == set()
