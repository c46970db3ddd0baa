def test_ray_s_cloudpickle_uses_a_serializer_for_as_long_as_it_is_registered(aliased):
    printed = aliased("""
        import io, pickle, threading, ray.util
        from ray import cloudpickle

        class Till:
            def __init__(self, cents):
                self.cents, self.lock = cents, threading.Lock()

        ray.util.register_serializer(Till, serializer=lambda till: till.cents, deserializer=Till)
        files = io.BytesIO(), io.BytesIO()
        cloudpickle.dump([Till(2)], files[0], protocol=4)
        cloudpickle.CloudPickler(files[1]).dump([Till(3)])
        pickles = cloudpickle.dumps([Till(1)]), *(file.getvalue() for file in files)
        print([cloudpickle.loads(each)[0].cents for each in pickles], b"shoal" in pickles[0])
        ray.util.deregister_serializer(Till)
        try:
            cloudpickle.dumps(Till(4))
        except TypeError as error:
            print(error)
    """)
    assert printed == ["[1, 2, 3] False", "cannot pickle '_thread.lock' object"]


def test_a_function_keeps_the_name_of_its_file_for_tracebacks(aliased):
    assert aliased("""
        from ray import cloudpickle
        exec(compile("def trial(): ...", "search.py", "exec"))
        print(cloudpickle.loads(cloudpickle.dumps(trial)).__code__.co_filename)
    """) == ["search.py"]


def test_a_library_s_reducer_holds_for_pickles_and_for_objects(aliased):
    assert aliased("""
        import pickle, ray

        class Till: ...

        context = ray._private.worker.global_worker.get_serialization_context()
        context._register_cloudpickle_reducer(Till, lambda till: (list, (), None, iter([7])))
        stored = ray.cloudpickle.dumps(Till())
        print(pickle.loads(stored), b"shoal" in stored)
        print(pickle.loads(context.serialize(Till()).to_bytes()))
    """) == ["[7] False", "[7]"]
