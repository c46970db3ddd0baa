"""Drives a Kubernetes cluster as a user does: with kubectl and helm."""

import base64
import contextlib
import json
import os
import re
import subprocess
import time
from pathlib import Path

import shoal

ROOT = Path(__file__).resolve().parents[2]
IMAGE = os.environ.get("SHOAL_E2E_IMAGE", "shoal:e2e")
_SET_IMAGE = "--set=image.repository={},image.tag={}"
IMAGE_VALUES = [_SET_IMAGE.format(*IMAGE.rsplit(":", 1))]
# Set where the names of Services resolve. Elsewhere the tests use `kubectl port-forward`.
IN_NETWORK = bool(os.environ.get("SHOAL_E2E_IN_NETWORK"))
# Stretches every wait, for slow nodes.
PATIENCE = int(os.environ.get("SHOAL_E2E_PATIENCE", "1"))
TIMEOUT = f"--timeout={120 * PATIENCE}s"
# Within this time the nodes must update a mounted Secret. A kubelet left as it comes needs 180.
SECRET_DELAY_S = int(os.environ.get("SHOAL_E2E_SECRET_DELAY_S", "180"))


class Refused(Exception):
    pass


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, errors="replace", cwd=ROOT)
    if done.returncode:
        raise Refused(f"{' '.join(map(str, command))}: {done.stderr}")
    return done.stdout


def eventually(probe, timeout_s=90):
    """Returns the first true value of `probe()`."""
    timeout_s *= PATIENCE
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout_s} s"
        time.sleep(0.25 * PATIENCE)
    return value


def uids(objects):
    return {each["metadata"]["uid"] for each in objects}


def names(objects):
    return {each["metadata"]["name"] for each in objects}


class Namespace:
    def __init__(self, name):
        self.name = name

    def kubectl(self, *arguments, stdin=None):
        return run("kubectl", f"--namespace={self.name}", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return run("helm", f"--namespace={self.name}", *arguments)

    def create(self):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata = {"name": self.name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: self.list("serviceaccounts"))

    def apply(self, *objects):
        text = "\n---\n".join(json.dumps(each) for each in objects)
        self.kubectl("apply", "--filename=-", stdin=f"---\n{text}")

    def apply_sample(self, name):
        text = (ROOT / "manifests/samples" / name).read_text()
        self.kubectl("apply", "--filename=-", stdin=re.sub(r"image: \S+", f"image: {IMAGE}", text))

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "--output=json"))

    def list(self, kinds, selector=""):
        return json.loads(self.kubectl("get", kinds, f"--selector={selector}", "--output=json"))[
            "items"
        ]

    def pods(self, group=None):
        """Those that are being deleted too."""
        return self.list("pods", f"shoal.dev/group={group}" if group else "")

    def status(self, name, kind="shoalcluster"):
        return self.get(kind, name).get("status", {})

    def condition(self, name, kind):
        conditions = self.status(name).get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})

    def wait(self, name, condition="Ready", kind="shoalcluster"):
        self.kubectl("wait", f"{kind}/{name}", f"--for=condition={condition}", TIMEOUT)

    def start(self, cluster):
        self.apply(cluster)
        self.wait(cluster["metadata"]["name"])

    def events(self, reason):
        return [each["message"] for each in self.list("events") if each["reason"] == reason]

    def token(self, name):
        secret = self.get("secret", self.status(name)["tokenSecretName"])
        return base64.b64decode(secret["data"]["token"]).decode()

    @contextlib.contextmanager
    def address(self, name):
        """Yields the cluster's client address, with its token in the environment."""
        status = self.status(name)
        with contextlib.ExitStack() as stack:
            os.environ["SHOAL_TOKEN"] = self.token(name)
            stack.callback(os.environ.pop, "SHOAL_TOKEN")
            if IN_NETWORK:
                yield status["endpoints"]["client"]
                return
            service = f"service/{status['serviceName']}"
            command = ["kubectl", "-n", self.name, "port-forward", service, ":10001"]
            forward = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(forward.terminate)
            port = re.search(rb"127\.0\.0\.1:(\d+)", forward.stdout.readline())[1]
            yield f"shoal://127.0.0.1:{int(port)}"

    @contextlib.contextmanager
    def connected(self, name):
        with self.address(name) as address:
            shoal.init(address, namespace="e2e")
            try:
                yield
            finally:
                shoal.shutdown()

    def describe(self):
        """For the report of a test that failed."""
        parts = [self.kubectl("get", "shoal,pods,pdb,events", "--output=wide")]
        for pod in sorted(names(self.pods()))[:8]:
            with contextlib.suppress(Refused):
                parts.append(f"--- {pod}\n{self.kubectl('logs', pod, '--tail=30')}")
        return "\n".join(parts)


class Operator(Namespace):
    def install(self, *values, chart="charts/shoal-operator", image=IMAGE):
        values += (_SET_IMAGE.format(*image.rsplit(":", 1)),)
        if image == IMAGE:
            values += (f"--set=secretDelaySeconds={SECRET_DELAY_S}",)
        self.helm("upgrade", "--install", "shoal-operator", chart, *values)
        self.kubectl("wait", "--for=condition=Established", "--filename=manifests/crds.yaml")
        self.await_replicas()

    @contextlib.contextmanager
    def down(self):
        self.kubectl("scale", "deployment/shoal-operator", "--replicas=0")
        try:
            eventually(lambda: not self.pods())
            yield
        finally:
            self.kubectl("scale", "deployment/shoal-operator", "--replicas=2")
            self.await_replicas()

    def await_replicas(self):
        self.kubectl("rollout", "status", "deployment/shoal-operator", TIMEOUT)

    def leader(self):
        """The name of the pod that holds the Lease, if one does."""
        holders = [lease["spec"].get("holderIdentity", "") for lease in self.list("leases")]
        return holders[0].partition("_")[0] if holders else ""

    def log(self):
        """Of every replica, the leader's last."""
        leader, logs = self.leader(), []
        for pod in sorted(names(self.pods()), key=lambda pod: pod == leader):
            with contextlib.suppress(Refused):  # it has yet to start, or has just gone
                logs.append(self.kubectl("logs", pod))
        return "".join(logs)

    def metric(self, pattern, pod=None):
        """The sum of the samples whose name and labels match, in one replica or in all."""
        samples = []
        for each in [pod] if pod else names(self.pods()):
            path = f"/api/v1/namespaces/{self.name}/pods/{each}:8080/proxy/metrics"
            samples += self.kubectl("get", "--raw", path).splitlines()
        pairs = [line.rsplit(" ", 1) for line in samples]
        return sum(float(value) for name, value in pairs if re.match(pattern, name))
