import pytest

OWN = "PersistentVolumeClaim/demo-journal"


def edit(world, **journal):
    world.spec["journal"] = journal
    world.metadata["generation"] += 1
    world.settle()
    return " ".join(world.status.get("warnings", []))


def head_claim(world):
    volumes = world.pods["demo-head"]["spec"]["volumes"]
    [journal] = [each for each in volumes if each["name"] == "shoal-journal"]
    return journal.get("persistentVolumeClaim", {}).get("claimName")


@pytest.mark.parametrize("journal", [{"claimName": "mine"}, {"enabled": False}])
@pytest.mark.parametrize("suspend", [False, True])
def test_a_journal_that_an_edit_leaves_behind_is_kept_and_reported(world, journal, suspend):
    world.settle()
    claim = world.dependents[OWN]
    world.spec["suspend"] = suspend
    assert "empty cluster" in edit(world, **journal)
    world.spec["suspend"] = False
    assert f"{OWN} holds a journal" in edit(world, **journal)
    assert head_claim(world) == journal.get("claimName")
    edit(world)
    assert world.dependents[OWN] is claim and head_claim(world) == "demo-journal"
    assert edit(world) == ""


@pytest.mark.parametrize(
    ("before", "left"), [({"claimName": "old"}, "Claim/old"), ({"enabled": False}, "the head pod")]
)
def test_leaving_any_other_journal_is_reported_until_the_head_has_moved(world, before, left):
    assert edit(world, **before) == ""
    world.nodes["demo-head"] = {"owns_references": True}
    assert left in edit(world, claimName="new")
    assert left in edit(world, claimName="new", size="2Gi")
    world.nodes = {}
    world.settle()
    assert head_claim(world) == "new" and left in world.status["warnings"][0]


def test_a_claim_that_is_taken_over_by_name_outlives_the_cluster_until_it_is_given_back(world):
    edit(world, size="5Gi")
    assert edit(world, claimName="demo-journal") == ""
    claim = world.dependents[OWN]
    assert "ownerReferences" not in claim["metadata"]
    assert claim["spec"]["resources"] == {"requests": {"storage": "5Gi"}}
    assert edit(world, size="5Gi") == ""
    assert world.dependents[OWN]["metadata"]["ownerReferences"]
