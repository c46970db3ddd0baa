import pytest

import shoal
from shoal.dag import InputNode
from shoal.exceptions import RaySystemError


@shoal.remote
class Stage:
    def double(self, number):
        return 2 * number


def test_a_client_can_run_a_graph_and_is_told_where_to_compile_it(cluster):
    head = cluster.add_node(client_port=0)
    shoal.init(f"shoal://{head.started.client_address}")
    stage = Stage.remote()
    graph = stage.double.bind(stage.double.bind(InputNode()))
    assert shoal.get(graph.execute(1)) == 4
    with pytest.raises(RaySystemError, match="inside a task or an actor"):
        graph.experimental_compile()

    @shoal.remote
    def compile_there(graph):
        with graph.experimental_compile() as compiled:
            return shoal.get(compiled.execute(2))

    assert shoal.get(compile_there.remote(graph)) == 8
