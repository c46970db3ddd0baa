"""Projects that are built on Ray's core. They pin older packages, so the extras leave them out."""

from importlib.util import find_spec

import pytest


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed")


@pytest.fixture(autouse=True)
def quiet(monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("DAFT_PROGRESS_BAR", "0")


@needs("daft")
def test_daft_reads_joins_groups_and_writes_with_a_pool_of_actors(aliased, tmp_path):
    (tmp_path / "in.csv").write_text("k,v\n" + "".join(f"{n % 3},{n}\n" for n in range(12)))
    assert aliased(f"""
        import daft, ray
        ray.init("local", num_cpus=4, include_dashboard=False)
        daft.set_runner_ray(noop_if_initialized=True)

        @daft.cls(max_concurrency=2)
        class Twice:
            def __call__(self, value: int) -> int:
                return 2 * value

        v = daft.col("v")
        rows = daft.read_csv("{tmp_path}/in.csv").into_partitions(2).where(v > 2)
        names = daft.from_pydict({{"k": [0, 1], "name": ["a", "b"]}})
        sums = rows.with_column("v", Twice()(v)).join(names, on="k").groupby("name").agg(v.sum())
        sums.write_parquet("{tmp_path}/out")
        print(daft.read_parquet("{tmp_path}/out").sort("name").to_pydict())
    """) == ["{'name': ['a', 'b'], 'v': [36, 42]}"]


@needs("modin")
def test_modin_reads_joins_groups_and_writes(aliased, tmp_path, monkeypatch):
    monkeypatch.setenv("MODIN_ENGINE", "ray")
    monkeypatch.setenv("MODIN_CPUS", "2")
    (tmp_path / "in.csv").write_text("k,v\n" + "".join(f"{n % 3},{n}\n" for n in range(12)))
    assert aliased(f"""
        import modin.pandas as pd, shoal
        rows = pd.read_csv("{tmp_path}/in.csv")
        rows = rows[rows.v > 2].assign(v=rows.v.apply(lambda value: 2 * value))
        names = pd.DataFrame({{"k": [0, 1], "name": ["a", "b"]}})
        rows.merge(names, on="k").groupby("name").sum().to_parquet("{tmp_path}/out")
        print(pd.read_parquet("{tmp_path}/out").v.astype(int).to_dict(), shoal.is_initialized())
    """) == ["{'a': 36, 'b': 42} True"]
