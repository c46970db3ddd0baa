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
