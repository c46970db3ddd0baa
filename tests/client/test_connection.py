import os
import socket
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

import shoal
from replaceable_head import processes_named
from shoal.client import messages, spelling
from shoal.client.conversation import Conversation
from shoal.client.framed_socket import LENGTH
from shoal.client.frames import frame_header
from shoal.client.lane_opening import GREETING, LANE_HEADER
from shoal.client.link import Link
from shoal.exceptions import AuthenticationError, RaySystemError
from shoal.lifecycle import connected
from shoal.util.queue import Queue
from shoal.wire.messages.head import KvGet
from steering import PATIENCE_S, eventually, is_alive
from tcp_proxy import Proxy

MIB = 2**20


@shoal.remote
class Recorder:
    def __init__(self):
        self.seen = []

    def note(self, value, _padding=None):
        self.seen.append(value)
        return len(self.seen)

    def everything(self):
        return self.seen

    def pid(self):
        return os.getpid()


@pytest.fixture(params=["lane", "stream"])
def proxy(request, head, disconnected, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", head.started.token)
    proxy = Proxy(head.started.client_address)
    proxy.refused_start = GREETING if request.param == "stream" else b""
    yield proxy
    shoal.shutdown()
    proxy.close()


def start_program(address, source, **env):
    source = f"import shoal; shoal.init({address!r}, namespace='n')\n{textwrap.dedent(source)}"
    return subprocess.Popen(
        [sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, env=os.environ | env
    )


def test_no_call_is_lost_or_run_twice_over_a_connection_that_keeps_breaking(proxy):
    shoal.init(f"ray://{proxy.address}")
    proxy.cut_after_bytes = 100_000
    recorder, counts = Recorder.remote(), []
    for start in range(0, 2000, 50):
        counts += shoal.get([recorder.note.remote(n, bytes(600)) for n in range(start, start + 50)])
    assert counts == list(range(1, 2001))
    assert shoal.get(recorder.everything.remote()) == list(range(2000))
    numbers = shoal.remote(lambda: (yield from range(500))).remote()
    assert [shoal.get(ref) for ref in numbers] == list(range(500))
    assert proxy.connections > 10


def test_large_values_resume_in_the_middle(proxy):
    shoal.init(f"shoal://{proxy.address}")
    proxy.cut_after_bytes = 16 * MIB
    array = np.random.default_rng(0).integers(0, 256, 60 * MIB, np.uint8)
    assert np.array_equal(shoal.get(shoal.put(array)), array)
    assert proxy.connections > 5


def test_calls_that_are_made_while_the_connection_is_down_wait_for_it(proxy):
    shoal.init(f"shoal://{proxy.address}")
    recorder = Recorder.remote()
    proxy.refusing = True
    proxy.cut()
    refs = [recorder.note.remote(n) for n in range(3)]
    assert not shoal.wait(refs, timeout=0.2)[0]
    proxy.refusing = False
    assert shoal.get(refs) == [1, 2, 3]


def test_a_session_outlives_the_gateway_and_the_head_process(cluster):
    node = cluster.add_node(client_port=0)
    shoal.init(f"shoal://{node.started.client_address}")
    recorder = Recorder.remote()
    assert shoal.get(recorder.note.remote("before")) == 1
    (session,) = processes_named(node, "shoal-session")
    processes_named(node, "shoal-gateway")[0].kill()
    processes_named(node, "shoal-head")[0].kill()
    assert shoal.get(recorder.note.remote("after")) == 2
    assert len(shoal.nodes()) == 1
    cluster.head_node._process.stop()
    eventually(lambda: not is_alive(session.pid))


def test_a_connection_that_stays_down_fails_every_wait(proxy, monkeypatch, gate):
    monkeypatch.setenv("SHOAL_CLIENT_RECONNECT_GRACE_PERIOD", "0.3")
    shoal.init(f"shoal://{proxy.address}")
    ref = shoal.remote(lambda: gate.wait()).remote()
    future = ref.future()
    assert shoal.nodes()  # a session that was never reached would stay for 30 s
    proxy.refusing = True
    proxy.cut()
    for wait in (lambda: shoal.get(ref), future.result, Recorder.remote, shoal.nodes):
        with pytest.raises(ConnectionError, match=r"could not be reached again within 0\.3 s"):
            wait()
    shoal.shutdown()
    proxy.refusing = False
    shoal.init(f"shoal://{proxy.address}")
    assert shoal.get(shoal.put(1)) == 1


def test_a_session_that_has_died_is_reported_without_waiting(head, address, gate):
    eventually(lambda: not processes_named(head, "shoal-session"))
    shoal.init(address)
    ref = shoal.remote(lambda: gate.wait()).remote()
    processes_named(head, "shoal-session")[0].kill()
    with pytest.raises(ConnectionError, match="the session has ended"):
        shoal.get(ref, timeout=20)


def test_a_client_that_is_killed_has_its_resources_freed(head, address):
    source = """
        import os, time
        @shoal.remote(num_cpus=1)
        class Holder:
            def pid(self): return os.getpid()
        own, kept = Holder.remote(), Holder.options(name="kept", lifetime="detached").remote()
        shoal.get(shoal.util.placement_group([{"CPU": 1}]).ready())
        print(*shoal.get([own.pid.remote(), kept.pid.remote()]), flush=True)
        time.sleep(600)
    """
    with start_program(address, source, SHOAL_CLIENT_RECONNECT_GRACE_PERIOD="0.2") as program:
        own, kept = map(int, program.stdout.readline().split())
        program.kill()
    eventually(lambda: not is_alive(own) and not processes_named(head, "shoal-session"))
    shoal.init(address, namespace="n")
    eventually(lambda: shoal.available_resources().get("CPU") == 3)
    assert shoal.get(shoal.get_actor("kept").pid.remote()) == kept
    shoal.kill(shoal.get_actor("kept"))


def test_an_exit_delivers_the_last_output_and_loads_nothing_of_a_node(address):
    source = """
        import sys
        shoal.get(shoal.remote(lambda: print("last words")).remote())
        linux = ("shoal.wire.loop", "shoal.wire.connection", "shoal.store", "shoal.launch.linux")
        assert not [name for name in sys.modules if name.startswith(linux)]
    """
    with start_program(address, source) as program:
        output = program.communicate(timeout=30)[0]
    assert "last words\n" in output and program.returncode == 0


def test_shutdown_ends_the_session_at_once_and_its_references(head, address, gate):
    shoal.init(address)
    recorder, ref = Recorder.remote(), shoal.put(1)
    pid = shoal.get(recorder.pid.remote())
    future = shoal.remote(lambda: gate.wait()).remote().future()
    shoal.shutdown()
    assert isinstance(future.exception(timeout=20), RaySystemError)
    eventually(lambda: not is_alive(pid) and not processes_named(head, "shoal-session"), 20)
    shoal.init(address)
    with pytest.raises(ValueError, match="before shoal"):
        shoal.get(ref)


def test_the_session_needs_none_of_the_client_s_modules(head, address, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text(
        f"import os\nopen('{tmp_path}/imported', 'a').write(f'{{os.getpid()}} ')\nclass Fish: pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import only_here

    shoal.init(address)
    assert isinstance(shoal.get(shoal.put([only_here.Fish(), bytes(MIB)]))[0], only_here.Fish)
    assert (tmp_path / "imported").read_text().split() == [str(os.getpid())]


def test_a_wrong_or_missing_token_is_named(proxy, monkeypatch):
    monkeypatch.setenv("SHOAL_TOKEN", "guess")
    with pytest.raises(AuthenticationError, match="refused the token"):
        shoal.init(f"shoal://{proxy.address}")
    monkeypatch.delenv("SHOAL_TOKEN")
    with pytest.raises(AuthenticationError, match="needs a token"):
        shoal.init(f"shoal://{proxy.address}")
    assert not shoal.is_initialized()


def test_an_address_that_is_no_gateway_is_named(head, disconnected):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for target in (f"127.0.0.1:{closed.getsockname()[1]}", head.address):
            with pytest.raises(ConnectionError, match=f"Cannot reach a Shoal cluster at {target}"):
                shoal.init(f"shoal://{target}")
    with pytest.raises(ValueError, match="not an address"):
        shoal.init("shoal://host:port")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"PYTHON": "cpython 2.7"}, r"this program's is cpython 2\.7"),
        ({"OLDEST_PROTOCOL": 900, "NEWEST_PROTOCOL": 901}, "Upgrade the cluster"),
        ({"OLDEST_PROTOCOL": 0, "NEWEST_PROTOCOL": 0}, "Upgrade the client"),
    ],
)
def test_a_mismatch_is_explained_at_connect(address, monkeypatch, changes, advice):
    for name, value in changes.items():
        monkeypatch.setattr(messages, name, value)
    with pytest.raises(ConnectionError, match=advice):
        shoal.init(address)


def test_a_cluster_of_the_first_protocol_refuses_copies_by_name(address, monkeypatch):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", 1)
    shoal.init(address)
    with pytest.raises(ValueError, match="too old for put with copies"):
        shoal.put(7, copies=2)
    assert shoal.get(shoal.put(7, copies=1)) == 7


def test_a_cluster_of_the_first_protocol_refuses_movable_by_name(address, monkeypatch):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", 1)
    shoal.init(address)
    with pytest.raises(ValueError, match="too old for movable"):
        shoal.remote(movable=True)(type("Plain", (), {})).remote()
    items = Queue()  # it is movable only by default
    items.put(7)
    assert items.get() == 7


def test_a_newer_client_works_and_is_told_what_the_cluster_lacks(address, monkeypatch):
    monkeypatch.setattr(messages, "NEWEST_PROTOCOL", 900)
    shoal.init(address)
    fields = [("namespace", str), ("key", bytes), ("newer", bool, False)]
    newer = msgspec.defstruct(KvGet.__name__, fields)
    assert connected().ask(newer("space", b"key")) is None
    with pytest.raises(ValueError, match="too old for this: its KvGet has no newer"):
        connected().ask(newer("space", b"key", True))
    with pytest.raises(ValueError, match="it has no request Novel"):
        connected().ask(msgspec.defstruct("Novel", [])())


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda link: link.send(["no", "message"]), "its session failed with ValidationError"),
        (lambda link: link.send_bulk(iter([object()])), "a message could not be sent"),
    ],
)
def test_a_message_that_cannot_travel_fails_every_wait(address, spoil, words):
    shoal.init(address, namespace=np.str_("n"))
    spoil(connected()._link)
    with pytest.raises(ConnectionError, match=words):
        shoal.get(shoal.remote(lambda: 1).remote(), timeout=PATIENCE_S)


@pytest.mark.parametrize("on_lane", [True, False])
@pytest.mark.parametrize(
    "frame", [b"\xff", frame_header(1, 0, 1) + b"\xc1", frame_header(0, 99, 0)]
)
def test_a_frame_that_cannot_be_read_ends_the_connection_with_the_reason(frame, on_lane):
    near, far = socket.socketpair()
    near.setblocking(False)
    far.sendall(LENGTH.pack(len(frame)) + frame)
    offer = SimpleNamespace(
        initial_metadata=lambda: [(LANE_HEADER, "00")], add_done_callback=lambda _: None
    )
    channel = SimpleNamespace(
        stream_stream=lambda _: lambda *_, **__: offer if on_lane else [frame]
    )
    endpoint = SimpleNamespace(
        channel=lambda: channel, open_lane=lambda _: near, start_afresh=lambda: None
    )
    link = Link(endpoint, b"id", 600, quiet=False, wants_lanes=on_lane)
    link.start(conversation := Conversation(link, "here"))
    with near, far, pytest.raises(ConnectionError, match="it sent what this client cannot read"):
        conversation.wait(lambda: False, PATIENCE_S)


def test_a_request_over_the_limit_is_refused_and_the_connection_goes_on(address, monkeypatch):
    monkeypatch.setattr(spelling, "MAX_FRAME_BYTES", 100)
    shoal.init(address)
    with pytest.raises(ValueError, match="over 100"):
        connected().ask(KvGet("space", bytes(100)))
    assert connected().ask(KvGet("space", b"key")) is None


def test_a_clean_shutdown_warns_of_nothing_and_leaves_no_file(
    head, address, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("SHOAL_TOKEN", head.started.token)
    monkeypatch.setenv("SHOAL_RUNTIME_DIR", str(tmp_path))
    shoal.init(address)
    assert list(tmp_path.glob("**/clients/*"))
    shoal.remote(lambda: None).remote()
    shoal.shutdown()
    assert "lost touch" not in capfd.readouterr().err
    assert not list(tmp_path.glob("**/clients/*"))
