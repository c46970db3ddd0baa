import copy
import itertools
import random

import pytest

from shoal_operator.plan.election import Candidate, Election, holder, resignation

ELECTION = Election("ns", "operator")


def lease(version, who="other", uid="u", seconds=15):
    spec = {"holderIdentity": who, "leaseDurationSeconds": seconds}
    return {"metadata": {"uid": uid, "resourceVersion": str(version)}, "spec": spec}


def test_a_lease_is_free_once_it_has_not_changed_for_its_holder_s_duration():
    me = Candidate(ELECTION, "me")
    assert not any(me.may_claim(lease(now), now) for now in range(100))
    assert not me.may_claim(lease(100, seconds=60), 100)
    assert not me.may_claim(lease(100, seconds=60), 159.9)
    assert me.may_claim(lease(100, seconds=60), 160)


def test_a_lease_that_was_given_up_is_free_at_once():
    me = Candidate(ELECTION, "me")
    assert not me.may_claim(lease(1), 0) and me.may_claim(resignation(lease(2)), 1)
    assert Candidate(ELECTION, "new").may_claim(resignation(lease(2)), 1)


@pytest.mark.parametrize("then", [None, lease(2, who="", uid="another")])
def test_deleting_the_lease_does_not_free_it(then):
    me = Candidate(ELECTION, "me")
    me.may_claim(lease(1), 0)
    assert [me.may_claim(then, now) for now in (1, 15.9, 16)] == [False, False, True]


def test_a_first_lease_is_made_after_the_time_in_which_a_leader_would_put_it_back():
    me = Candidate(ELECTION, "me")
    assert [me.may_claim(None, now) for now in (0, ELECTION.renew_s, 3)] == [False, False, True]


def test_only_a_new_holder_counts_as_a_transition():
    first = Candidate(ELECTION, "me").claim(None, 0)
    again = Candidate(ELECTION, "me").claim(first, 1.5)["spec"]
    assert (again["leaseTransitions"], again["acquireTime"]) == (0, "1970-01-01T00:00:00.000000Z")
    assert again["renewTime"] == "1970-01-01T00:00:01.500000Z"
    assert Candidate(ELECTION, "you").claim(first, 2)["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("seed", range(20))
def test_terms_never_overlap_whatever_is_late_and_whatever_the_clocks_say(seed):
    rng, versions = random.Random(seed), itertools.count(1)
    now, stored, terms = 0.0, lease(0, who=""), []

    def replica(name):
        """Pauses at each `yield`: it is frozen, or a message is on its way."""
        nonlocal stored
        me, rate, offset = Candidate(ELECTION, name), rng.uniform(0.85, 1.2), rng.uniform(0, 1e6)
        while True:
            seen = copy.deepcopy(stored)
            yield
            if me.may_claim(seen, now * rate + offset):
                sent_at, body = now, me.claim(seen, rng.uniform(0, 2e9))
                yield
                if body["metadata"] == stored["metadata"]:
                    stored = body | {"metadata": lease(next(versions))["metadata"]}
                    yield
                    terms.append((now, sent_at + ELECTION.tenure_s / rate, holder(body)))
            yield

    waking = [[0.0, name, replica(name)] for name in "abc"]
    while now < 1500:
        first = min(waking)
        now = first[0]
        next(first[2])
        first[0] += rng.uniform(5, 25) if rng.random() < 0.05 else rng.uniform(0, 0.7)
    terms = [term for term in terms if term[0] < term[1]]
    assert len({name for *_, name in terms}) > 1
    ends = {}
    for start, end, name in terms:
        assert all(until < start for other, until in ends.items() if other != name)
        ends[name] = end
