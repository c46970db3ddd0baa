from programs import run_script


def test_closing_descriptors_tries_only_those_that_are_open(tmp_path):
    source = """
        import os
        from shoal.launch.linux import close_fds_except

        def try_each(low, high):  # as a Python without close_range does
            tried.extend(range(low, min(high, 10_000)))

        tried, close = [], os.close
        low, kept = os.pipe()
        high = os.dup2(low, 200)
        os.closerange, os.close = try_each, lambda fd: tried.append(fd) or close(fd)
        close_fds_except(kept)
        print(len(tried) < 10, [os.path.exists(f"/proc/self/fd/{fd}") for fd in (low, kept, high)])
    """
    assert run_script(tmp_path, source)[0] == "True [False, True, False]\n"
