import json

from kube import Namespace, Refused, names, run
from manifests import cluster, group, job

import shoal


def make_certificates(folder, name):
    new = "openssl req -x509 -newkey rsa:2048 -nodes -days 1"
    run(*f"{new} -subj /CN=ca -keyout {folder}/ca.key -out {folder}/ca.crt".split())
    run(
        *f"{new} -subj /CN=shoal -keyout {folder}/tls.key -out {folder}/tls.crt".split(),
        *f"-CA {folder}/ca.crt -CAkey {folder}/ca.key -addext basicConstraints=CA:FALSE".split(),
        *f"-addext subjectAltName=DNS:{name}".split(),
    )


def test_a_cluster_runs_over_tls_and_its_token_shows_nowhere(ns, operator, tmp_path, monkeypatch):
    server_name = f"demo-head-svc.{ns.name}.svc"
    make_certificates(tmp_path, server_name)
    files = [f"--from-file={tmp_path / name}" for name in ("tls.crt", "tls.key", "ca.crt")]
    ns.kubectl("create", "secret", "generic", "certificates", *files)
    ns.start(cluster(group(), tls={"secretName": "certificates"}))

    assert names(ns.list("secrets")) == {"certificates", "demo-token"}
    with ns.connected("demo"):  # the token alone proves the cluster too
        assert len(shoal.nodes()) == 2
    monkeypatch.setenv("SHOAL_TLS_DIR", str(tmp_path))
    monkeypatch.setenv("SHOAL_TLS_SERVER_NAME", server_name)
    with ns.connected("demo"):
        assert shoal.get(shoal.remote(lambda: b"x" * 10**6).remote()) == b"x" * 10**6
    # The operator's own calls go over TLS too.
    program = "python -c 'import ray; ray.init(); assert len(ray.nodes()) == 2'"
    ns.apply(job("over-tls", program, clusterSelector={"shoal.dev/cluster": "demo"}))
    ns.wait("over-tls", "Complete", "shoaljob")

    visible = json.dumps(ns.list("shoal,pods,services,events")) + ns.describe() + operator.log()
    assert len(ns.token("demo")) == 64 and ns.token("demo") not in visible


def test_an_operator_for_named_namespaces_has_no_rights_elsewhere(ns, operator):
    account = f"--as=system:serviceaccount:{operator.name}:shoal-operator"

    def may(namespace, *request):
        try:
            Namespace(namespace).kubectl("auth", "can-i", *request, account)
        except Refused:
            return False
        return True

    try:
        operator.install(f"--set=watchNamespaces={{{ns.name}}}")
        ns.start(cluster())
        assert may(ns.name, "create", "pods") and may(ns.name, "get", "secrets")
        assert not may(ns.name, "list", "secrets")
        assert not may(ns.name, "create", "pods", "--subresource=exec")
        assert not may("default", "create", "pods") and not may("default", "get", "secrets")
    finally:
        operator.install("--reset-values")
