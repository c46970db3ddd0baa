from programs import run_script


def test_a_process_without_a_store_loads_a_tensor_without_the_store_s_code(tmp_path):
    source = """
        import sys
        from unittest.mock import Mock

        torch = sys.modules["torch"] = Mock()
        from shoal.worker.tensors import _load_tensor

        _load_tensor(memoryview(b"ab"), torch.uint8, (2,))
        print(*torch.frombuffer.call_args.args, [each for each in sys.modules if "store" in each])
    """
    assert run_script(tmp_path, source)[0] == "bytearray(b'ab') []\n"
