from concurrent.futures import ThreadPoolExecutor

import pytest

import shoal
from steering import eventually, head_process


@shoal.remote(num_cpus=0)
class Clerk:
    def stamp(self):
        return "stamped"


@pytest.mark.parametrize("known_to_head", [True, False])
def test_a_first_call_says_that_it_waits_for_a_silent_head(cluster, capsys, known_to_head):
    node = cluster.add_node(num_cpus=1)
    shoal.init(cluster.address)
    clerk = None
    if known_to_head:
        clerk = shoal.get(shoal.remote(lambda: Clerk.remote()).remote())
    said = []

    def has_spoken():
        said.append(capsys.readouterr().err)
        return "where to send Clerk.stamp" in "".join(said)

    (head := head_process(node)).suspend()
    with ThreadPoolExecutor(1) as pool:
        try:
            result = pool.submit(lambda: shoal.get((clerk or Clerk.remote()).stamp.remote()))
            eventually(has_spoken)
        finally:
            head.resume()
        assert result.result() == "stamped"
