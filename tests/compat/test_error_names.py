import pickle

import pytest

from shoal import exceptions


@pytest.mark.parametrize("first", ["pass", "import shoal.exceptions"])
def test_errors_print_under_ray_s_name_and_unpickle_without_the_alias(aliased, first):
    printed, *pickles = aliased(f"""
        {first}
        import pickle, traceback, cloudpickle, ray

        error = ray.exceptions.RaySystemError("closed")
        print(traceback.format_exception_only(error)[0].strip())
        for dumps in pickle.dumps, cloudpickle.dumps:
            print(dumps((error, ray.exceptions.OwnerDiedError)).hex())
    """)
    assert printed == "ray.exceptions.RaySystemError: closed"
    assert len(pickles) == 2
    for each in pickles:
        error, cls = pickle.loads(bytes.fromhex(each))
        assert (type(error), cls) == (exceptions.RaySystemError, exceptions.OwnerDiedError)


def test_a_worker_s_traceback_uses_ray_s_name(aliased):
    assert aliased("""
        import ray
        ray.init(num_cpus=1, include_dashboard=False)

        @ray.remote
        def fail():
            raise ray.exceptions.RaySystemError("closed")

        try:
            ray.get(fail.remote())
        except ray.exceptions.RaySystemError as error:
            print(str(error).splitlines()[-1])
    """) == ["ray.exceptions.RaySystemError: closed"]
