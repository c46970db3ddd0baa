import os
import signal

import pytest

import shoal
from shoal.experimental import tqdm_ray
from steering import eventually

pytest.importorskip("tqdm")
pytestmark = pytest.mark.usefixtures("local")


@pytest.fixture
def drawn(capsys):
    seen = []

    def everything():
        seen.append(capsys.readouterr().err)
        return "".join(seen)

    return everything


def test_the_driver_draws_a_task_s_bar_to_its_end(drawn):
    @shoal.remote
    def add_up():
        return os.getpid(), sum(tqdm_ray.tqdm(range(200), desc="adding"))

    pid, total = shoal.get(add_up.remote())
    assert total == sum(range(200))
    eventually(lambda: f"(pid={pid}) adding: 100%" in drawn())
    assert "200/200" in drawn()


def test_a_killed_worker_s_bar_gives_up_its_line(drawn):
    @shoal.remote
    class Counter:
        def begin(self):
            tqdm_ray.tqdm(total=4, desc="doomed").update()
            return os.getpid()

    def is_drawn_after_a_print():
        before = len(drawn())
        tqdm_ray.safe_print("news")
        return "doomed" in drawn()[before:]

    counter = Counter.remote()
    pid = shoal.get(counter.begin.remote())
    eventually(is_drawn_after_a_print)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_drawn_after_a_print())


def test_position_orders_the_bars_of_a_process(drawn):
    with tqdm_ray.tqdm(desc="lower", position=1), tqdm_ray.tqdm(desc="upper", position=0):
        before = len(drawn())
        tqdm_ray.safe_print("news")
        assert "\n\rlower" in (text := drawn()[before:]) and "\n\rupper" not in text
