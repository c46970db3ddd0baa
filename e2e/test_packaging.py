import runpy

import pytest
from kube import IMAGE_VALUES, ROOT, Refused, run


def test_the_plain_manifests_match_the_chart():
    generator = runpy.run_path(ROOT / "tools/generate_kubernetes.py")
    for path, text in generator["from_chart"]().items():
        assert (ROOT / path).read_text() == text, "run tools/generate_kubernetes.py"


def test_plain_kubectl_apply_takes_the_manifests_and_the_samples(ns):
    # A dry run, as a second operator would compete with the one under test.
    text = "---\n".join(path.read_text() for path in sorted((ROOT / "manifests").glob("*.yaml")))
    applied = ns.kubectl(
        "apply", "--dry-run=server", "--filename=-", stdin=text.replace("shoal-system", ns.name)
    )
    assert "deployment.apps/shoal-operator created" in applied
    applied = ns.kubectl("apply", "--dry-run=server", "--filename=manifests/samples")
    assert applied.count("shoal.dev/") == 4


@pytest.mark.parametrize(
    ("chart", "value"),
    [
        ("shoal-operator", "imag.tag=1"),
        ("shoal-cluster", "workerGroups.default.replicas=-1"),
        ("shoal-cluster", "journal.enable=false"),
    ],
)
def test_a_chart_refuses_a_wrong_value(chart, value):
    with pytest.raises(Refused, match="schema"):
        run("helm", "template", f"charts/{chart}", *IMAGE_VALUES, f"--set={value}")
