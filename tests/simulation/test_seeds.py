"""Seeded workloads under seeded faults. docs/testing.md says how to replay one that fails."""

import os
import subprocess
import sys

import pytest

from shoal.head.actor_states import ActorStates
from shoal.head.heirs import Heirs
from shoal.wire.messages.references import Release
from shoal.worker.execution.answers import Answers
from shoal.worker.execution.ending import Ending
from shoal.worker.execution.worker_lease import WorkerLease
from shoal.worker.ownership.references import References
from shoal.worker.ownership.remains import Remains
from shoal.worker.succession.heir import Inheritance
from simulator.faults import AMBUSHES, CLIMATES
from simulator.oracle import Violation
from simulator.run import SeedFailed, climate_of, run_seed

SEEDS = range(25 * len(CLIMATES))
OF_ROLLOUTS = [
    "inherited", "inherited task", "inherited again", "moved actor", "fence",
    "captured reference",
]  # fmt: skip


@pytest.mark.parametrize("climate", CLIMATES)
def test_every_invariant_holds(climate):
    work = ["task", "actor call", "stream", "group", "borrowed value", "unread error"]
    work += ["kept twice"]
    work += ["woken actor"] * ("damage" in CLIMATES[climate])
    if climate in AMBUSHES:
        work = [*OF_ROLLOUTS, *AMBUSHES[climate]]
        work += ["actor moved again"] * ("kill_heir" not in work)
    unseen = {*work, *CLIMATES[climate]}
    for seed in range(4 * len(SEEDS)):  # beyond the usual ones only until the rarest has happened
        if climate_of(seed) == climate and (seed in SEEDS or unseen):
            unseen -= set(+run_seed(seed).seen)
    assert not unseen


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    def trace(hash_seed):
        return subprocess.run(
            [sys.executable, "-m", "simulator", "6", "--count", "5", "--trace"],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout.splitlines()

    first, second = trace("1"), trace("2")
    assert len(first) == len(second) > 1000
    assert next((pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]), 0) == 0


def never_wait(_references, callback):
    callback()


def release_without_waiting(references):
    releases, references._releases = references._releases, {}
    for link, ids in releases.items():
        link.send(Release(ids))


def begin_though_recalled(lease, invocation):
    lease._claim()
    lease.id = invocation.lease_id
    return True


def retire_though_needed(_ending):
    return False


def hold_nothing(_answers, _link, _object_id, _inside):
    pass


@pytest.mark.parametrize(
    ("part", "method", "broken"),
    [
        (References, "after_borrows", never_wait),
        (References, "_send_releases", release_without_waiting),
        (WorkerLease, "begin", begin_though_recalled),
        (Ending, "is_needed", retire_though_needed),
        (Answers, "hold", hold_nothing),
    ],
)
def test_a_broken_protocol_is_caught_and_its_seed_is_named(monkeypatch, part, method, broken):
    monkeypatch.setattr(part, method, broken)
    with pytest.raises(SeedFailed, match=r"python -m simulator \d+ --trace"):
        for seed in SEEDS:
            run_seed(seed)


def lose_the_mail(_estate, _mail):
    pass


def record_only_the_first_heir(heirs, link, request, on_bequeath=Heirs.on_bequeath):
    return request.owner in heirs.rows or on_bequeath(heirs, link, request)


def outlive_the_heir(_heirs, _process_id):
    pass


def forget_the_state(_states, _row):
    return None


def keep_no_code(_remains):
    pass


@pytest.mark.parametrize(
    ("part", "method", "broken"),
    [
        (Inheritance, "on_mail", lose_the_mail),
        (Heirs, "on_bequeath", record_only_the_first_heir),
        (Heirs, "on_process_gone", outlive_the_heir),
        (ActorStates, "of", forget_the_state),
        (Remains, "keep_code", keep_no_code),
    ],
)
def test_a_broken_hand_over_is_caught(monkeypatch, part, method, broken):
    monkeypatch.setattr(part, method, broken)
    with pytest.raises(SeedFailed) as caught:
        for seed in SEEDS:
            if climate_of(seed) in AMBUSHES:
                run_seed(seed)
    assert type(caught.value.__cause__) is Violation
