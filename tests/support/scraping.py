"""Reading a node's metrics port."""

import http.client

from prometheus_client.parser import text_string_to_metric_families

import shoal


def own_node():
    node = shoal.nodes()[0]
    return node["NodeManagerAddress"], node["MetricsExportPort"]


def fetch(address, path, method="GET"):
    connection = http.client.HTTPConnection(*address, timeout=30)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def samples(name, address=None, **labels):
    status, page = fetch(address or own_node(), "/metrics")
    assert status == 200, page
    return [
        sample
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def values(name, address=None, **labels):
    return [sample.value for sample in samples(name, address, **labels)]
