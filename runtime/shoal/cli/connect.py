"""`shoal connect`. kubectl does the talking, so every way of logging in to Kubernetes works."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from shoal.model.settings import DEFAULT_CLIENT_PORT, DEFAULT_DASHBOARD_PORT
from shoal.wire import sockets
from shoal.wire.credentials import TLS_VARIABLE, TOKEN_VARIABLES
from shoal.wire.tokens import TOKEN_VARIABLE

_SERVER_NAME_VARIABLE = "SHOAL_TLS_SERVER_NAME"
_KINDS = {
    kind: f"{kind}s.shoal.dev"
    for kind in ("shoalcluster", "shoalservice", "shoaljob", "shoalcronjob")
}
_SERVE_PORT = 8000
_OPEN_TIMEOUT_S = 30.0
_REOPEN_PAUSE_S = 0.5
# After these kubectl may go on listening, for a pod or a node that has gone.
_DEAD_END = re.compile("error creating (error|forwarding) stream|an error occurred forwarding")


@click.command("connect")
@click.argument("name")
@click.argument("program", nargs=-1)
@click.option("-n", "--namespace", help="[default: the context's]")
@click.option("--context", help="A context of the kubeconfig. [default: the current one]")
@click.option("--kubeconfig", type=click.Path(dir_okay=False), help="[default: kubectl's]")
def command(name: str, program: tuple[str, ...], **flags: str | None) -> None:
    """Run PROGRAM, or a shell, connected to the ShoalCluster NAME.

    It forwards the cluster's client and dashboard ports to this machine for as long as PROGRAM
    runs, and sets SHOAL_ADDRESS and SHOAL_TOKEN for it. NAME may be shoalservice/NAME, for the
    cluster that has that service's traffic. Its applications are then at SHOAL_SERVE_URL. It may be
    shoaljob/NAME, for that job's cluster, or shoalcronjob/NAME, for that of its latest job.

    \b
    shoal connect demo -- python train.py
    shoal connect demo -- shoal job list
    shoal connect shoalservice/greeter -- serve status
    """
    if shutil.which("kubectl") is None:
        raise click.ClickException("This needs kubectl, which is not on the PATH.")
    if not (named := re.fullmatch(rf"(?:({'|'.join(_KINDS)})/)?([a-z0-9][-.a-z0-9]*)", name)):
        kinds = ", ".join(_KINDS)
        raise click.BadParameter(f"{name!r} is no cluster's name, nor KIND/NAME for {kinds}.")
    kubectl = ["kubectl", *(f"--{flag}={value}" for flag, value in flags.items() if value)]
    kind, name = named.groups()
    service = {}
    if kind == "shoalservice":
        service = _get(kubectl, f"{_KINDS[kind]}/{name}").get("status", {})
        name = _cluster_of(name, service)
    elif kind == "shoaljob":
        name = _cluster_of_job(_get(kubectl, f"{_KINDS[kind]}/{name}"))
    elif kind == "shoalcronjob":
        name = _cluster_of_job(_latest_job(kubectl, name))
    cluster = _get(kubectl, f"{_KINDS['shoalcluster']}/{name}")
    spec, status = cluster.get("spec", {}), _ready_status(name, cluster)
    key = spec.get("authOptions", {}).get("secretKey", "token")
    environ = {
        **{name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES},
        TOKEN_VARIABLE: _secret(kubectl, status["tokenSecretName"], key).decode(),
    }
    client, dashboard = (urlsplit(status["endpoints"][each]) for each in ("client", "dashboard"))
    ports = {
        _free_port(DEFAULT_CLIENT_PORT): client.port,
        _free_port(DEFAULT_DASHBOARD_PORT): dashboard.port,
    }
    client_port, dashboard_port = ports
    with tempfile.TemporaryDirectory(prefix="shoal-connect-") as folder, ExitStack() as tunnels:
        tunnels.enter_context(_forward(kubectl, status["serviceName"], ports))
        environ["SHOAL_ADDRESS"] = address = f"shoal://{sockets.LOOPBACK}:{client_port}"
        environ.pop(TLS_VARIABLE, None)
        if tls := spec.get("tls"):
            Path(folder, "ca.crt").write_bytes(_secret(kubectl, tls["secretName"], "ca.crt"))
            environ[TLS_VARIABLE] = folder
            environ[_SERVER_NAME_VARIABLE] = tls.get("serverName") or client.hostname or ""
        click.echo(f"Connected to {name} at {address}.", err=True)
        click.echo(f"Dashboard: http://{sockets.LOOPBACK}:{dashboard_port}", err=True)
        if service:
            environ["RAY_DASHBOARD_ADDRESS"] = f"http://{sockets.LOOPBACK}:{dashboard_port}"
        if service.get("numServeEndpoints"):
            serve = urlsplit(service["endpoints"]["serve"])
            port = _free_port(_SERVE_PORT)
            tunnels.enter_context(
                _forward(kubectl, service["serveServiceName"], {port: serve.port})
            )
            environ["SHOAL_SERVE_URL"] = url = f"{serve.scheme}://{sockets.LOOPBACK}:{port}"
            click.echo(f"Applications: {url}", err=True)
        if not program:
            click.echo("This is a new shell. Exit it to disconnect.", err=True)
        code = _run(program or (os.environ.get("SHELL") or "sh",), environ)
    raise click.exceptions.Exit(code if code >= 0 else 128 - code)


def _get(kubectl: list[str], what: str) -> Any:
    done = subprocess.run([*kubectl, "get", what, "--output=json"], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"kubectl cannot get {what}: {done.stderr.strip()}")
    return json.loads(done.stdout)


def _cluster_of(name: str, service: dict[str, Any]) -> str:
    """One that never got healthy is the one to look into."""
    if serving := service.get("activeServiceStatus") or service.get("pendingServiceStatus"):
        return str(serving["rayClusterName"])
    ready: Any = next((c for c in service.get("conditions", []) if c["type"] == "Ready"), {})
    why = ready.get("message") or "Is the Shoal operator running?"
    raise click.ClickException(f"{name} has no cluster. {why}")


def _forward(kubectl: list[str], service: str, ports: dict[int, int | None]) -> _Tunnel:
    command = [*kubectl, "port-forward", f"--address={sockets.LOOPBACK}", f"service/{service}"]
    return _Tunnel([*command, *(f"{near}:{far}" for near, far in ports.items())])


def _latest_job(kubectl: list[str], name: str) -> Any:
    uid = _get(kubectl, f"{_KINDS['shoalcronjob']}/{name}")["metadata"]["uid"]
    jobs = [
        job
        for job in _get(kubectl, _KINDS["shoaljob"])["items"]
        if any(owner["uid"] == uid for owner in job["metadata"].get("ownerReferences", []))
    ]
    if not jobs:
        raise click.ClickException(f"The ShoalCronJob {name} has no job now.")
    return max(jobs, key=lambda job: job["metadata"]["creationTimestamp"])


def _cluster_of_job(job: dict[str, Any]) -> str:
    status = job.get("status", {})
    if not status.get("clusterName"):
        why = status.get("message") or status.get("reason") or "Is the Shoal operator running?"
        raise click.ClickException(f"The ShoalJob {job['metadata']['name']} has no cluster. {why}")
    return str(status["clusterName"])


def _ready_status(name: str, cluster: dict[str, Any]) -> Any:
    status = cluster.get("status", {})
    head = next((c for c in status.get("conditions", []) if c["type"] == "HeadReady"), None)
    if head is None:
        raise click.ClickException(f"{name} has no status yet. Is the Shoal operator running?")
    if head["status"] != "True":
        why = head.get("message") or head["reason"]
        raise click.ClickException(f"The head of {name} is not ready: {why}")
    return status


def _secret(kubectl: list[str], name: str, key: str) -> bytes:
    if not (value := _get(kubectl, f"secret/{name}").get("data", {}).get(key)):
        raise click.ClickException(f"The Secret {name} has no key {key}.")
    return base64.b64decode(value)


def _free_port(preferred: int) -> int:
    try:
        trial = sockets.listen_tcp(sockets.LOOPBACK, preferred)
    except OSError:
        trial = sockets.listen_tcp(sockets.LOOPBACK)
    with trial:
        return int(trial.getsockname()[1])


def _run(program: tuple[str, ...], environ: dict[str, str]) -> int:
    with subprocess.Popen(program, env=environ) as child:
        # The terminal sends Ctrl-C to the child as well, which may need the tunnel to clean up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        for name in ("SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda number, _: child.send_signal(number))
        return child.wait()


class _Tunnel:
    """kubectl gives up at the first broken connection, so it is started again on the same ports."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._settled = threading.Event()
        self._closed = threading.Event()
        self._opened = False
        self._last_line = "it said nothing"

    def __enter__(self) -> None:
        threading.Thread(target=self._keep_open, daemon=True).start()
        try:
            self._settled.wait(_OPEN_TIMEOUT_S)
            if not self._opened:
                raise click.ClickException(f"kubectl cannot forward the ports: {self._last_line}")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.set()
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _keep_open(self) -> None:
        while True:
            with self._lock:
                if self._closed.is_set():
                    return
                process = self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    start_new_session=True,  # out of the reach of Ctrl-C
                )
            with process:
                for line in process.stdout or ():
                    self._last_line = line.strip()
                    if line.startswith("Forwarding from"):
                        self._opened = True
                        self._settled.set()
                    elif _DEAD_END.search(line):
                        process.kill()
            self._settled.set()
            self._closed.wait(_REOPEN_PAUSE_S)
