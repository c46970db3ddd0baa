import sys

from kube import IMAGE_VALUES, ROOT, run


def word_count(*options):
    return run(sys.executable, "examples/word_count.py", ROOT / "docs", "--top=20", *options)


def test_the_example_counts_real_files_on_clusters_from_helm_and_from_kubectl(ns):
    small = ["head.resources.requests.cpu=100m", "workerGroups.default.resources.requests.cpu=100m"]
    ns.helm("install", "charted", "charts/shoal-cluster", *IMAGE_VALUES, f"--set={','.join(small)}")
    ns.apply_sample("small.yaml")
    for name in ("charted", "small"):
        ns.wait(name)
        with ns.address(name) as address:
            assert word_count(f"--address={address}") == word_count()
