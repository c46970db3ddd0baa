"""Whatever Shoal parses itself is understood or refused, and nothing else happens."""

import io
import json
import math
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import msgspec
import pytest
import yaml

from archives import zipped
from fuzzing import fuzz
from shoal.client.messages import FromClient, Printed, Put
from shoal.client.sequencing import Sequencer
from shoal.gateway.jobs.launching import environment_json
from shoal.model.settings import load_settings
from shoal.model.specs import TaskSpec
from shoal.node import cgroups
from shoal.node.environment_cache import Deadline
from shoal.node.unpacking import unpack
from shoal.scheduling.labels import check_labels, check_selector, matches
from shoal.wire.credentials import Credentials
from shoal.wire.frames import FrameError, decode_frames, encode_frames
from shoal.wire.handshake import ClientHandshake, HandshakeError, ServerHandshake
from shoal.wire.messages.calls import Call, Define
from shoal.wire.messages.head import KvPut
from shoal.wire.sockets import format_address, parse_address
from shoal_operator.convert.documents import UnreadableFile, read_documents
from shoal_operator.convert.manifest import convert_manifest
from shoal_operator.spec.fields import InvalidSpec
from shoal_operator.spec.quantity import parse_quantity

SAMPLES = Path(__file__).parents[1] / "manifests/samples"


def test_frames():
    def read(data):
        assert decode_frames(memoryview(data), messages := []) <= len(data)
        assert all(isinstance(message, msgspec.Struct) for message in messages)

    calls = [Define(0, TaskSpec("f", "f"), b"code"), Call(0, b"id", b"args")]
    samples = [encode_frames(calls), 2 * encode_frames([KvPut("space", b"key", b"value")])]
    fuzz(read, samples, 10_000, FrameError)


def test_a_client_s_frames():
    def read(data):
        if (messages := Sequencer().accept(data)) is not None:
            msgspec.msgpack.decode(messages, type=list[FromClient | Printed])

    sender = Sequencer()
    sender.send(Put(b"id", b"data", [b"other"]))
    sender.send(Printed("text", False))
    fuzz(read, [sender.next_frame()], 3000, (ValueError, msgspec.DecodeError))


@pytest.mark.parametrize("spoiled_step", range(3))
def test_the_handshake(spoiled_step, monkeypatch):
    monkeypatch.setattr(os, "urandom", bytes)

    def shake(replacement):
        credentials = Credentials("t")
        server, client = (
            ServerHandshake(credentials, b"s"),
            ClientHandshake(credentials, b"c", b"s"),
        )
        client.open(lambda: True)
        data, sent = server.open(lambda: True), []
        for step, reader in enumerate([client, server, client]):
            sent.append(data)
            if replacement is not None and step == spoiled_step:
                data = replacement[: len(data)].ljust(len(data), b"\0")
                changed = data != sent[-1]
            if reader is server:  # the choice, which it does not answer, comes with the claim
                choice, data = data[: server.needed], data[server.needed :]
                server.step(choice)
            data = reader.step(data)
        assert replacement is None or not changed, "a change went unnoticed"
        return sent

    fuzz(shake, [shake(None)[spoiled_step]], 1000, HandshakeError)


def test_addresses():
    def read(text):
        host, port = parse_address(text, 1)
        assert parse_address(format_address(host, port), 2) == (host, port)
        assert host.isprintable() and " " not in host and 0 < port < 2**16

    fuzz(read, ["head", "10.0.0.1:6379", "[::1]:80", "[fe80::1]", "a-b.svc.local:1"], 3000)


def test_labels_and_selectors():
    def read(text):
        key, _, condition = text.partition("=")
        selector = check_selector({key: condition})
        if not condition.startswith("!") and "(" not in condition:
            assert matches(selector, check_labels({key: condition}))
            assert not matches(selector, {})

    fuzz(read, ["zone=a", "ray.io/kind=!in(a, b-1)", "a.b/c_d=exists()", "a=!b"], 3000)


def test_quantities():
    def read(text):
        assert 0 <= parse_quantity(text, "cpu") < math.inf

    fuzz(read, ["500m", "1.5Gi", "2e3", ".5", "12E"], 3000, InvalidSpec)


def test_settings():
    sample = {"max_io_workers": "2", "memory_usage_threshold": 0.5, "object_spilling_config": {}}
    fuzz(lambda values: load_settings(values, {}), [sample], 500)


def test_a_job_s_runtime_environment():
    sample = {
        "env_vars": {"A": "b"},
        "working_dir": "gcs://a.zip",
        "py_modules": ["gcs://b.whl"],
        "excludes": ["*.bin"],
        "pip": {"packages": ["a==1"], "pip_check": True, "pip_install_options": ["-q"]},
        "config": {"setup_timeout_seconds": 5},
    }
    fuzz(lambda env: json.loads(environment_json(env)), [sample], 2000)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod\n",
            "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
            "sys/fs/cgroup/pod/cpu.stat": "usage_usec 12\nuser_usec 3\n",
            "sys/fs/cgroup/pod/memory.max": "4096\n",
            "sys/fs/cgroup/pod/memory.current": "1024\n",
            "sys/fs/cgroup/pod/memory.stat": "inactive_file 1\nactive_file 2\n",
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/\n3:memory:/\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/cpuacct/cpuacct.usage": "12\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "1024\n",
            "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 1\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_files(files, tmp_path):
    def read(texts):
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(str(text)))
        root = str(tmp_path)
        memory = cgroups.memory_cgroup(root)
        found = cgroups.cpu_limit(root), cgroups.cpu_seconds(root), memory and memory.used_bytes()
        assert all(number is None or 0 <= number < math.inf for number in found)
        assert texts != files or all(found)

    fuzz(read, [files], 300, ())


def test_archives(tmp_path):
    def tarred(mode):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode=mode) as archive:
            for name, kind in (("a/b", tarfile.REGTYPE), ("c", tarfile.SYMTYPE), ("é", b"1")):
                info = tarfile.TarInfo(name)
                info.type, info.linkname = kind, "a/b"
                archive.addfile(info)
        return content.getvalue()

    def read(data):
        (folder := tmp_path / "in").mkdir()
        try:
            unpack(io.BytesIO(data), str(folder), Deadline(-1), 2**20)
        finally:
            shutil.rmtree(folder)
            assert os.listdir(tmp_path) == []

    undated = zipfile.ZipInfo("a/b")
    undated.compress_type = zipfile.ZIP_DEFLATED
    samples = [zipped({undated: "text" * 9}), tarred("w")[:3584], tarred("w:xz")]
    fuzz(read, samples, 600)


def kuberay_manifests():
    for name in ("small", "job"):
        text = (SAMPLES / f"{name}.yaml").read_text()
        yield text.replace("shoal.dev/v1", "ray.io/v1").replace("kind: Shoal", "kind: Ray")


def convert(data):
    assert read_documents(convert_manifest(data).text.encode())


def test_the_text_of_manifests():
    fuzz(convert, [text.encode() for text in kuberay_manifests()], 100, UnreadableFile)


def test_the_fields_of_manifests():
    documents = [each for text in kuberay_manifests() for each in yaml.safe_load_all(text)]
    samples = [each for each in documents if each["kind"].startswith("Ray")]
    fuzz(lambda tree: convert(json.dumps(tree).encode()), samples, 100, UnreadableFile)
