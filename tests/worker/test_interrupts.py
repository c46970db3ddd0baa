import pytest

from programs import run_script


@pytest.mark.parametrize("name", ["SIGINT", "SIGALRM"])
def test_a_storm_of_interrupts_loses_no_result(tmp_path, name):
    output, _ = run_script(
        tmp_path,
        """
        import os, signal, sys, threading, time
        import shoal

        number, armed, done = getattr(signal, sys.argv[1]), False, threading.Event()

        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise KeyboardInterrupt

        def storm():
            while not done.wait(0.0007):
                os.kill(os.getpid(), number)

        shoal.init(num_cpus=2)
        signal.signal(number, interrupt)
        square = shoal.remote(lambda n: (time.sleep(0.0002), n * n)[1])
        shoal.get(square.remote(0))
        threading.Thread(target=storm).start()
        refs, struck, values = [square.remote(n) for n in range(5000)], 0, None
        while values is None:
            try:
                armed = struck < 300
                values = shoal.get(refs)
                armed = False
            except KeyboardInterrupt:
                struck += 1
        done.set()
        print(struck > 0, values == [n * n for n in range(5000)])
        """,
        name,
    )
    assert output.split() == ["True", "True"]


def test_a_sigterm_handler_may_wait_for_a_call(tmp_path):
    output, _ = run_script(
        tmp_path,
        """
        import os, signal, threading, time
        import shoal

        saved, handled = [], threading.Semaphore(0)

        def save(*_):
            saved.append(shoal.get(echo.remote(len(saved))))
            handled.release()

        def preempt():
            for _ in range(60):
                time.sleep(0.005)
                os.kill(os.getpid(), signal.SIGTERM)
                handled.acquire()

        signal.signal(signal.SIGTERM, save)
        shoal.init(num_cpus=2)
        echo = shoal.remote(lambda n: n)
        shoal.get(echo.remote(0))
        sender = threading.Thread(target=preempt)
        sender.start()
        while sender.is_alive():
            assert shoal.get([echo.remote(n) for n in range(200)]) == list(range(200))
            time.sleep(0.004)
        print(saved == list(range(60)))
        """,
    )
    assert output.split() == ["True"]


def test_a_finalizer_that_interrupts_the_runtime_does_not_hang_it(tmp_path):
    output, _ = run_script(
        tmp_path,
        """
        import shoal
        from shoal.worker.session import session
        from steering import eventually

        shoal.init(num_cpus=1)
        actor = shoal.remote(type("Actor", (), {})).options(name="doomed").remote()
        with session.backend.poller.lock:  # where the collector may run a __del__
            shoal.kill(actor)
            try:
                shoal.get(ref := shoal.remote(lambda: "ran").remote())
            except RuntimeError as error:
                print("cannot wait" in str(error))
        print(shoal.get(ref))
        eventually(lambda: not shoal.util.list_named_actors())
        with session.backend.poller.lock:
            shoal.shutdown()
        print(shoal.is_initialized())
        """,
    )
    assert output.split() == ["True", "ran", "False"]
