"""Writes what users of the installed Shoal can have stored: `python make.py FOLDER`.

Run it once for each release, with that release. What it wrote is never written again.
"""

import functools
import inspect
import operator
import os
import pickle
import sys
from collections import Counter, deque
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import shoal
from shoal.cluster_utils import Cluster
from shoal.dag import InputNode, MultiOutputNode
from shoal.runtime_env import RuntimeEnv
from shoal.util import ActorPool, metrics
from shoal.util import scheduling_strategies as strategies
from shoal.util.queue import Queue
from shoal.worker.serialization import serialize

# The modules that the manual or Ray's API names. A program can name whatever they offer.
PUBLIC = """
    shoal shoal.actor shoal.autoscaler.sdk shoal.cluster_utils shoal.compat shoal.compat.names
    shoal.dag shoal.dag.compiled_dag_node shoal.dag.context shoal.dag.dag_node shoal.dag.input_node
    shoal.dag.output_node shoal.exceptions shoal.experimental shoal.experimental.channel
    shoal.experimental.compiled_dag_ref shoal.experimental.internal_kv shoal.internal
    shoal.job_submission shoal.remote_function shoal.runtime_context shoal.runtime_env shoal.util
    shoal.util.accelerators shoal.util.actor_manager shoal.util.actor_pool shoal.util.annotations
    shoal.util.joblib shoal.util.memory shoal.util.metrics shoal.util.multiprocessing
    shoal.util.placement_group shoal.util.queue shoal.util.scheduling_strategies shoal.util.state
    shoal.util.state.exception
""".split()  # noqa: SIM905
NOT_OFFERED = {"Run", "check", "merge", "explain_missing", "is_stand_in", "target_of"}
# What pickles name of their own accord.
MACHINERY = """
    shoal.actor_handle:ActorHandle shoal.actor_handle:ActorMethod shoal.call_spec:Signature
    shoal.connection:Context shoal.dag.arguments:Nested shoal.dag.call_nodes:ResultNode
    shoal.dag.call_nodes:UnboundMethod shoal.experimental.channel.torch_tensor_type:_put_together
    shoal.gateway.jobs.supervisor:JobSupervisor shoal.model.errors:_rebuild_dual
    shoal.model.errors:rebuild_exception shoal.util.queue:_QueueActor shoal.worker.classes:fill_copy
    shoal.worker.object_ref:load_ref shoal.worker.serialization:_cache
    shoal.worker.serialization:deserialize shoal.worker.tensors:_load_tensor
""".split()  # noqa: SIM905


def names():
    """Each name as a program imports it, and then as a pickle has it if that differs."""
    for module in map(import_module, PUBLIC):
        yield module.__name__
        for name in getattr(module, "__all__", None) or vars(module):
            value = getattr(module, name)
            if name in NOT_OFFERED or (name[0] == "_" and not name.startswith("_internal_kv")):
                continue
            if inspect.isclass(value) or inspect.isfunction(value):
                if hasattr(module, "__all__") or value.__module__ == module.__name__:
                    both = f"{module.__name__}:{name}", f"{value.__module__}:{value.__qualname__}"
                    yield " ".join(dict.fromkeys(both))
    yield from MACHINERY


def values(context):
    """None holds bytecode, so that every version of Python can load them."""
    import torch

    add, counter = shoal.remote(operator.add), shoal.remote(Counter)
    shoal.get(add.remote(1, 2))
    with InputNode() as given:
        graph = MultiOutputNode(
            [
                add.bind([add.bind(given[0], 1)], [0]),
                counter.bind("aab").most_common.bind(given.count),
            ]
        )
    group = shoal.util.placement_group([{"CPU": 0.5}])
    labelled = strategies.NodeLabelSchedulingStrategy({"zone": strategies.NotIn("far")})
    dual = shoal.exceptions.RayTaskError("add", "its traceback", KeyError(1)).as_instanceof_cause()
    return {
        "function": add.options(num_cpus=0.5, retry_exceptions=[KeyError]),
        "actor class": counter.options(max_restarts=1, runtime_env=RuntimeEnv(env_vars={"A": "b"})),
        "labelled": add.options(scheduling_strategy=labelled),
        "near": add.options(scheduling_strategy=strategies.NodeAffinitySchedulingStrategy(
            shoal.nodes()[0]["NodeID"], soft=True
        )),
        "grouped": strategies.PlacementGroupSchedulingStrategy(group, 0),
        "graph": graph,
        "context": context,
        "error": dual,
        "metric": metrics.Counter("kept", tag_keys=("kind",)).set_default_tags({"kind": "old"}),
        "class": type("Plain", (), {"__module__": "__main__", "size": 3})(),
        "tensor": torch.arange(6).reshape(2, 3),
    }  # fmt: skip


@shoal.remote
def square(number):
    return number * number


def detach():
    """Actors that hold a program's code, and so need the Python that made them."""
    kept = {"lifetime": "detached", "max_restarts": -1}
    by_argument = shoal.remote(deque).options(name="by argument", **kept).remote([1, 2])
    by_closure = shoal.remote(deque).options(name="by closure", **kept).remote([3])
    queue = Queue(actor_options={"name": "queue", **kept})

    @functools.cache
    def count_nodes(nodes=shoal.nodes):
        return sum(node["Alive"] for node in nodes())

    @shoal.remote
    class Keeper:
        def __init__(self, handle, pool):
            self.handle, self.pool = handle, pool

        def use(self):
            queue.put("queued")
            return {
                "task": shoal.get(square.remote(7)),
                "argument": shoal.get(self.handle.count.remote(2)),
                "closure": shoal.get(by_closure.count.remote(3)),
                "pool": list(self.pool.map(lambda actor, item: actor.count.remote(item), [3, 4])),
                "queue": queue.get(),
                "nodes": count_nodes(),
            }

    keeper = Keeper.options(name="keeper", **kept).remote(by_argument, ActorPool([by_closure]))
    shoal.get(keeper.use.remote())


def write_upload(journal):
    """A journal with an upload, and an actor without bytecode that needs it."""
    journal.mkdir()
    cluster = Cluster()
    try:
        head = cluster.add_node(journal_dir=journal, client_port=0).started
        with TemporaryDirectory() as code:
            Path(code, "note.txt").write_text("uploaded")
            env = {"working_dir": code}
            shoal.init(f"shoal://{head.client_address}", namespace="kept", runtime_env=env)
        kept = shoal.remote(Counter).options(name="reader", lifetime="detached", max_restarts=-1)
        shoal.get(kept.remote().most_common.remote())
        shoal.shutdown()
    finally:
        cluster.shutdown()
    tidy(journal)


def tidy(journal):
    for name in {"journal.reserve", "journal.sqlite-journal"} & set(os.listdir(journal)):
        (journal / name).unlink()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    journal = folder / "journal-python{}.{}".format(*sys.version_info)
    journal.mkdir(parents=True)
    (folder / "names.txt").write_text("".join(f"{line}\n" for line in sorted(set(names()))))
    os.environ["SHOAL_TOKEN"] = "t" * 32
    cluster = Cluster()
    try:
        head = cluster.add_node(num_cpus=2, journal_dir=journal, client_port=0).started
        context = shoal.init(f"shoal://{head.client_address}", namespace="kept")
        sent = {name: serialize(value).to_bytes() for name, value in values(context).items()}
        (folder / "values.pickle").write_bytes(pickle.dumps(sent, 5))
        detach()
        shoal.shutdown()
    finally:
        cluster.shutdown()
    tidy(journal)
    write_upload(folder / "journal-upload")
