import os

import joblib
import numpy as np
import pytest
from joblib import Parallel, delayed

import shoal
from shoal.util import joblib as backend

pytestmark = pytest.mark.usefixtures("local")
backend.register_ray()


@pytest.mark.parametrize("name", ["ray", "shoal"])
def test_work_runs_on_every_cpu_of_the_cluster_by_default(name):
    with joblib.parallel_config(name):
        assert joblib.effective_n_jobs(-1) == 4
        assert Parallel()(delayed(pow)(n, 2) for n in range(300)) == [n * n for n in range(300)]
        assert os.getpid() not in Parallel()(delayed(os.getpid)() for _ in range(4))


def test_remote_args_reach_the_tasks():
    def resources():
        return shoal.get_runtime_context().get_assigned_resources()

    with joblib.parallel_backend("ray", ray_remote_args={"num_cpus": 2, "max_restarts": 1}):
        assert Parallel()([delayed(resources)()]) == [{"CPU": 2}]


def test_a_large_array_is_stored_once_for_each_call(monkeypatch):
    stored = []
    monkeypatch.setattr(backend, "put", lambda array: stored.append(1) or shoal.put(array))
    data = np.ones(100_000)
    with Parallel(2, backend="shoal") as parallel:
        assert parallel(delayed(np.dot)(data, b=data) for _ in range(10)) == [100_000] * 10
        data *= 2
        assert parallel(delayed(np.sum)(data) for _ in range(10)) == [200_000] * 10
    assert len(stored) == 2


def test_an_error_is_raised_and_the_backend_can_be_used_again():
    with Parallel(2, backend="shoal", return_as="generator") as parallel:
        with pytest.raises(ZeroDivisionError):
            list(parallel(delayed(divmod)(1, n) for n in range(2)))
        assert list(parallel(delayed(abs)(-n) for n in range(5))) == list(range(5))


def test_it_works_inside_a_task_that_holds_every_cpu():
    @shoal.remote(num_cpus=4)
    def outer():
        backend.register_ray()
        return Parallel(2, backend="shoal")(delayed(abs)(-n) for n in range(3))

    assert shoal.get(outer.remote()) == [0, 1, 2]
