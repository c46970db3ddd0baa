import json

import pytest
import yaml
from click.testing import CliRunner

from shoal.cli.convert import command

CLUSTER = """\
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: demo
spec:
  rayVersion: 2.52.0
  gcsFaultToleranceOptions:
    redisAddress: redis:6379
    storage: {size: 5Gi}
  headGroupSpec:
    enableIngress: true
    rayStartParams: {num-cpus: "0", dashboard-host: 0.0.0.0}
    template: &pod
      spec:
        containers:
          - name: ray
            image: rayproject/ray
            command: [bash, -c, "ulimit -n 65536; $KUBERAY_GEN_RAY_START_CMD"]
            lifecycle: {preStop: {exec: {command: [sh, -c, ray stop]}}}
            env:
              - {name: ANSWER, value: "y"}
              - {name: RATE, value: "1e3"}
              - {name: DAY, value: 2026-01-02}
              - {name: TIME, value: 12:30}
  workerGroupSpecs:
    - groupName: work
      replicaz: 2
      template: *pod
"""
CONFIG_MAP = """\
# A comment.
apiVersion: v1
kind: ConfigMap
metadata: {name: code}
data:
  main.py: |
    print("é")
    ---
"""
ALIASES = "kind: A\n0: &0 {a: b}\n" + "".join(
    f"{n + 1}: &{n + 1} {{<<: [*{n}, *{n}, *{n}]}}\n" for n in range(30)
)


def convert(data, *arguments):
    return CliRunner().invoke(command, ["-", *arguments], input=data)


def test_a_cluster_moves_over_and_each_dropped_field_is_named():
    result = convert(CLUSTER, "--image=shoal:1")
    cluster = yaml.safe_load(result.stdout)
    assert (result.exit_code, cluster["apiVersion"]) == (0, "shoal.dev/v1")
    assert cluster["kind"] == "ShoalCluster" and cluster["spec"]["journal"] == {"size": "5Gi"}
    assert cluster["spec"]["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0"}
    [container] = cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"]
    assert container["image"] == "shoal:1"
    assert container["command"][-1] == "ulimit -n 65536; exec $SHOAL_START_COMMAND"
    assert sorted(line.split(": ")[2] for line in result.stderr.splitlines()) == [
        "spec.gcsFaultToleranceOptions.redisAddress",
        "spec.headGroupSpec.enableIngress",
        "spec.headGroupSpec.rayStartParams.dashboard-host",
        "spec.headGroupSpec.template.spec.containers[0].lifecycle.preStop",
        "spec.rayVersion",
        "spec.workerGroupSpecs[0].replicaz",
        "spec.workerGroupSpecs[0].template.spec.containers[0].lifecycle.preStop",
    ]


def test_a_port_in_quotes_is_named():
    ports = 'ports: [{containerPort: "80"}]\n            env:'
    result = convert(CLUSTER.replace("env:", ports))
    assert result.exit_code == 1
    assert "containers[0].ports[0].containerPort must be a number" in result.stderr


def test_ray_s_tls_settings_are_pointed_to_the_fields_that_replace_them():
    result = convert(CLUSTER.replace("ANSWER", "RAY_USE_TLS"))
    assert "env[RAY_USE_TLS]: kept, but it does nothing" in result.stderr
    assert result.exit_code == 0 and "tls.secretName" in result.stderr


def test_strings_stay_strings_for_kubectl():
    output = convert(CLUSTER).stdout
    for value in ('"y"', '"1e3"', "'2026-01-02'", "'12:30'"):
        assert f"value: {value}" in output


def test_other_objects_pass_through_as_written_and_a_second_conversion_changes_nothing():
    output = convert(f"---\n{CONFIG_MAP}---\n---\n{CLUSTER}").stdout
    assert output.startswith(f"{CONFIG_MAP}---\napiVersion: shoal.dev/v1\n")
    assert convert(output).stdout == output


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"--- # one\n{text}...\n",
    ],
)
def test_the_way_a_file_was_saved_makes_no_difference(save):
    assert convert(save(CLUSTER)).stdout == convert(CLUSTER).stdout


def test_a_list_from_kubectl_loses_what_the_server_added():
    spec = {"entrypoint": "python a.py", "clusterSelector": {"ray.io/cluster": "demo"}}
    metadata = {"name": "job", "uid": "1", "resourceVersion": "2"}
    job = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}
    listing = {"kind": "List", "items": [job | {"status": {"jobStatus": "RUNNING"}}]}
    assert yaml.safe_load(convert(json.dumps(listing, indent="\t")).stdout) == {
        "apiVersion": "shoal.dev/v1",
        "kind": "ShoalJob",
        "metadata": {"name": "job"},
        "spec": {"entrypoint": "python a.py", "clusterSelector": {"shoal.dev/cluster": "demo"}},
    }


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "no Kubernetes object"),
        ("just words", "no kind"),
        (f"{CONFIG_MAP}---\nkind: A\nspec: [\n", "line 12"),
        ("kind: A\nkind: B\n", "line 2: the key 'kind' appears twice"),
        (b"kind: \xff", "not UTF-8"),
        ("apiVersion:\xa0v1\nkind: A", "line 1 has a no-break space"),
        ("kind: A\nspec:\n\ta: b", "indent with spaces"),
        ("kind: A\nspec: &a [*a]", "line 2: values are nested more than 100 deep"),
        pytest.param("kind: A\nspec: " + "[" * 5000, "nested more than 100 deep", id="deep"),
        pytest.param(ALIASES, "more than 1000000 values", id="aliases"),
        ("kind: A\nspec: !!set {a}", "line 2: JSON cannot hold"),
        ("kind: A\nspec: !!bool maybe", "not YAML"),
        ("apiVersion: ray.io/v1\nkind: RayJob\nspec: {clusterSelector: {a: b}}", "entrypoint"),
        ("kind: A\nspec:\n  {{- toYaml .Values | nindent 2 }}\n", "helm template"),
        (
            "apiVersion: ray.io/v1\nkind: RayCluster\nspec: {headGroupSpec: []}",
            "spec.headGroupSpec",
        ),
        (CLUSTER.replace("replicaz: 2", "minReplicas: 2\n      maxReplicas: 1"), "minReplicas"),
    ],
)
def test_what_cannot_be_converted_fails_with_its_cause(data, words):
    result = convert(data)
    assert result.exit_code == 1 and words in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("Pulled: registry/chart:1\nDigest: sha256:1\n", ""),
        (
            "NAME: a\nLAST DEPLOYED: Tue\nSTATUS: pending\nHOOKS:\nMANIFEST:\n",
            "\nNOTES:\n1. Go: to: it\n",
        ),
    ],
)
def test_what_helm_prints_is_converted_and_keeps_its_sources(before, after):
    rendered = f"---\n# Source: a/off.yaml\n---\n# Source: a/cluster.yaml\n{CLUSTER}"
    result = convert(before + rendered + after)
    assert result.stdout == f"# Source: a/cluster.yaml\n{convert(CLUSTER).stdout}"


def test_a_stream_of_json_objects_becomes_yaml():
    objects = [yaml.safe_load(CONFIG_MAP), yaml.safe_load(convert(CLUSTER).stdout)]
    output = convert("\n".join(json.dumps(each, indent=2) for each in objects)).stdout
    assert list(yaml.safe_load_all(output)) == objects and output.startswith("apiVersion")


def test_an_object_that_names_kuberay_s_api_is_pointed_out():
    role = "kind: Role\nrules:\n- apiGroups: [ray.io]\n"
    assert "names KubeRay's API" in convert(role).stderr
    assert not convert("kind: Pod\nlabel: ray.io/zone\nurl: https://docs.ray.io\n").stderr


@pytest.fixture
def folder(tmp_path):
    files = {
        "base/cluster.YML": CLUSTER,
        "base/kustomization.yaml": "kind: Kustomization\nresources: [cluster.YML]\n",
        "code/map.yaml": CONFIG_MAP,
        "code/main.py": "print(1)\n",
        "empty.yaml": "# off\n",
        "job.json": json.dumps(
            {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "a"}}
            | {"spec": {"entrypoint": "true", "clusterSelector": {"a": "b"}}}
        ),
        "values.yaml": "image: ray\n",
        ".git/old.yaml": CLUSTER,
    }
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    return tmp_path / "in"


def test_a_folder_is_printed_without_what_kubectl_would_refuse(folder):
    (folder / "code/loop").symlink_to(folder)
    result = CliRunner().invoke(command, [str(folder)])
    kinds = [each["kind"] for each in yaml.safe_load_all(result.stdout)]
    assert (result.exit_code, kinds) == (0, ["ShoalJob", "ShoalCluster", "ConfigMap"])
    assert f"{folder}/values.yaml: not converted" in result.stderr
    assert f"{folder}/base/cluster.YML: RayCluster/demo: spec.rayVersion" in result.stderr


def test_a_broken_manifest_in_a_folder_is_named_and_the_others_are_converted(folder):
    (folder / "broken.yaml").write_text(f"{CLUSTER}  [")
    result = CliRunner().invoke(command, [str(folder)])
    assert result.exit_code == 1 and f"Error: {folder}/broken.yaml: line" in result.stderr
    assert "ShoalCluster" in result.stdout


def test_a_folder_is_written_as_it_was_laid_out_and_never_over_itself(folder):
    (folder / "job.json").chmod(0o600)
    for _ in range(2):
        result = CliRunner().invoke(command, [str(folder), f"--output={folder}/out"])
        assert (result.exit_code, result.stdout) == (0, "")
    out = folder / "out"
    assert (out / "base/cluster.YML").read_text() == convert(CLUSTER).stdout
    assert json.loads((out / "job.json").read_text())["kind"] == "ShoalJob"
    for name in ("base/kustomization.yaml", "code/map.yaml", "code/main.py", "values.yaml"):
        assert (out / name).read_bytes() == (folder / name).read_bytes()
    assert not (out / "out").exists() and not (out / "job.json").stat().st_mode & 0o077
    for source in (folder, folder / "job.json"):
        result = CliRunner().invoke(command, [str(source), f"--output={folder}"])
        assert result.exit_code == 2 and "would overwrite" in result.stderr
