import subprocess
import sys

PROGRAM = """
import shoal
from shoal.actor import typed
from shoal.dag import MultiOutputNode

@shoal.remote
def length(text: str) -> int:
    return len(text)

@shoal.remote(num_cpus=2)
def name() -> str:
    return ""

class Counter:
    @shoal.method
    def add(self, step: int) -> float:
        return 1.0

    @shoal.method(concurrency_group="io")
    async def read(self) -> bytes:
        return b""

counter = typed(shoal.remote(Counter).options(name="counter").remote())
reveal_type(shoal.get(length.remote("a")))
reveal_type(shoal.get([name.options(num_cpus=1).remote()]))
reveal_type(shoal.get(shoal.put({1})))
reveal_type(shoal.get(counter.add.remote(1)))
reveal_type(shoal.get(counter.read.remote()))
reveal_type(MultiOutputNode([]).experimental_compile())
"""


def test_a_type_checker_knows_what_get_returns(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    revealed = [line.split('"')[1] for line in done.stdout.splitlines() if "Revealed" in line]
    types = [each.replace("builtins.", "") for each in revealed]
    graph = "shoal.dag.compiled_dag_node.CompiledDAG"
    assert types == ["int", "list[str]", "set[int]", "float", "bytes", graph], done.stdout
    assert done.returncode == 0, done.stdout
