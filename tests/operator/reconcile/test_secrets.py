"""The token and the certificates over the life of a cluster."""

import asyncio
import copy
import itertools
from datetime import datetime, timezone

import pytest
from cryptography import x509
from cryptography.x509 import verification

from shoal_operator.plan.pods import Problem, read_pod
from shoal_operator.reconcile.credentials import load_credentials
from shoal_operator.reconcile.kube import ApiError
from shoal_operator.reconcile.rotation import TokenRotation
from shoal_operator.reconcile.secrets import files_of

DAY_S, STEP_S = 86400, 180


class Secrets(dict):
    """As much of an API server as keeps them."""

    read_only = False

    async def get(self, kind, namespace, name):
        return copy.deepcopy(super().get(name))

    async def create(self, body):
        self[body["metadata"]["name"]] = body
        return body

    async def update(self, body):
        if self.read_only:
            raise ApiError(403, "forbidden")
        return await self.create(body)

    async def post_event(self, *_):
        pass

    def files(self, name):
        return files_of(self[name])


@pytest.fixture
def kube():
    return Secrets()


def load(kube, world):
    return asyncio.run(load_credentials(kube, world.cluster(), None, world.now))


def verify(shown, trusted, now, host="demo-head-svc.ns.svc"):
    store = verification.Store(x509.load_pem_x509_certificates(trusted["ca.crt"]))
    moment = datetime.fromtimestamp(now, timezone.utc)
    policy = verification.PolicyBuilder().store(store).time(moment)
    certificate = x509.load_pem_x509_certificate(shown["tls.crt"])
    policy.build_server_verifier(x509.DNSName(host)).verify(certificate, [])


def test_each_cluster_has_its_own_authority_whose_key_is_kept_apart(kube, world):
    credentials, _ = load(kube, world)
    files = kube.files("demo-shoal-tls")
    assert files.keys() == {"tls.crt", "tls.key", "ca.crt"}
    assert kube.files("demo-shoal-ca")["ca.key"] not in files.values()
    assert credentials.tls.ca_pem == files["ca.crt"]
    for host in (credentials.tls.server_name, "demo-head-svc", "localhost"):
        verify(files, files, world.now - 600, host)  # on a machine whose clock is behind
    kube.read_only = True
    assert load(kube, world) == (credentials, [])

    load(other := Secrets(), world)
    with pytest.raises(verification.VerificationError):
        verify(other.files("demo-shoal-tls"), files, world.now)


def test_over_the_years_pods_that_are_a_step_apart_always_trust_each_other(kube, world):
    load(kube, world)
    authorities = set()
    for _ in range(15 * 12):
        before = kube.files("demo-shoal-tls")
        world.now += 30 * DAY_S
        load(kube, world)
        after = kube.files("demo-shoal-tls")
        for shown, trusted in itertools.product((before, after), repeat=2):
            verify(shown, trusted, world.now + 60 * DAY_S)
        authorities.add(kube.files("demo-shoal-ca")["ca.crt"])
    assert len(authorities) == 3 and after["ca.crt"] == kube.files("demo-shoal-ca")["ca.crt"]


def test_a_deleted_authority_is_replaced_with_a_day_between_the_steps(kube, world):
    load(kube, world)
    states = [kube.files("demo-shoal-tls")]
    del kube["demo-shoal-ca"]
    for _ in range(7):
        load(kube, world)
        states.append(kube.files("demo-shoal-tls"))
        world.now += DAY_S // 2
    assert [a != b for a, b in itertools.pairwise(states)] == [1, 0, 1, 0, 1, 0, 0]
    with pytest.raises(verification.VerificationError):
        verify(states[0], states[-1], world.now)


@pytest.mark.parametrize("harm", ["deleted", "tls.crt", "tls.key", "ca.crt", "expired", "renamed"])
def test_certificates_that_are_of_no_use_are_replaced_at_once(kube, world, harm):
    load(kube, world)
    host = "public" if harm == "renamed" else "demo-head-svc"
    if harm == "deleted":
        del kube["demo-shoal-tls"]
    elif harm == "expired":
        world.now += 20 * 365 * DAY_S
    elif harm == "renamed":
        world.spec["headGroupSpec"]["headService"] = {"metadata": {"name": host}}
    else:
        kube["demo-shoal-tls"]["data"][harm] = "bm9uc2Vuc2U="
    load(kube, world)
    files = kube.files("demo-shoal-tls")
    verify(files, files, world.now, host)
    assert b"PRIVATE KEY" in files["tls.key"]


def test_a_renewal_that_is_refused_is_a_warning_and_the_cluster_goes_on(kube, world):
    before, _ = load(kube, world)
    kube.read_only, world.now = True, world.now + 300 * DAY_S
    credentials, [warning] = load(kube, world)
    assert credentials == before and "cannot be renewed" in warning


@pytest.mark.parametrize("name", ["demo-shoal-tls", "demo-shoal-ca"])
def test_someone_else_s_secret_is_not_written_over(kube, world, name):
    kube[name] = {"metadata": {"name": name}}
    problem, _ = load(kube, world)
    assert isinstance(problem, Problem) and name in problem.message and kube.files(name) == {}


def advance(kube, world, accepts=True):
    """With an operator that has just started."""

    async def head_accepts(token):
        assert token.encode() == kube.files("demo-token")["accepted"]
        return accepts

    rotation, pods = TokenRotation(), list(map(read_pod, world.pods.values()))
    asyncio.run(rotation.advance(kube, world.cluster(), pods, head_accepts, STEP_S, world.now))
    world.now += STEP_S // 2
    return rotation


def request_rotation(kube, world):
    world.settle()
    load(kube, world)
    world.metadata["annotations"] = {"shoal.dev/rotate-token": "first"}
    return kube.files("demo-token")["token"]


def test_a_rotation_accepts_both_then_switches_then_drops_the_old(kube, world):
    old, states, done = request_rotation(kube, world), [], []
    for _ in range(9):
        done.append(advance(kube, world).done == "first")
        states.append((*map(kube.files("demo-token").get, ("token", "accepted")),))
    new = states[0][1]
    assert len(new) == 64 and new != old
    assert states == [(old, new)] * 2 + [(new, old)] * 2 + [(new, b"")] * 5
    assert done == [False] * 7 + [True] * 2


@pytest.mark.parametrize("laggard", ["head", "pod"])
def test_the_token_is_not_switched_under_a_node_that_cannot_follow(kube, world, laggard):
    old = request_rotation(kube, world)
    if laggard == "pod":
        world.pods["demo-head"]["spec"]["containers"][0]["env"] = []
    rotations = [advance(kube, world, accepts=laggard != "head") for _ in range(6)]
    assert kube.files("demo-token")["token"] == old and laggard in rotations[-1].warnings[0].lower()


def test_a_request_that_a_new_cluster_is_born_with_is_already_met(kube, world):
    world.metadata["annotations"] = {"shoal.dev/rotate-token": "from-git"}
    load(kube, world)
    assert advance(kube, world).done == "from-git" and "accepted" not in kube.files("demo-token")


def test_a_user_s_secret_is_not_rotated_and_the_status_says_so(kube, world):
    request_rotation(kube, world)
    world.spec["authOptions"] = {"secretName": "demo-token"}
    assert "is yours" in advance(kube, world).warnings[0]
    assert "accepted" not in kube.files("demo-token")
