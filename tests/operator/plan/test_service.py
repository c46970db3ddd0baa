import copy
import itertools
import json
import random

import pytest

from shoal_operator.plan.actions import Apply
from shoal_operator.plan.backoff import Backoff
from shoal_operator.plan.dependents import key_of
from shoal_operator.plan.pods import Problem
from shoal_operator.plan.runtime import Submission
from shoal_operator.plan.service import ServiceObservation, plan_service
from shoal_operator.plan.serving import Heard, ServeReport
from shoal_operator.render.certificates import host_names
from shoal_operator.spec.fields import to_json
from shoal_operator.spec.objects import read_cluster
from shoal_operator.spec.service import read_service
from shoal_operator.spec.service_status import ApplicationStatus, DeploymentStatus
from shoal_operator.spec.status import find

SERVE = "Service/web-serve-svc"


class Site:
    """An API server, and clusters whose applications run unless their image or path is broken."""

    def __init__(self, world):
        self.world, self.group = world, world.add_group(replicas=1)
        self.spec = {"rayClusterConfig": world.spec}
        self.configure("app:one")
        self.status, self.objects, self.heard, self.backoff = {}, {}, {}, Backoff()
        self.now, self.tended, self.left_at = 1_800_000_000, [], {}
        self._uids = itertools.count()

    def configure(self, path, **options):
        config = {"applications": [{"name": "app", "import_path": path}], **options}
        self.spec["serveConfigV2"] = json.dumps(config)

    def service(self):
        metadata = {"name": "web", "namespace": "ns", "uid": "uid", "generation": 1}
        metadata["labels"] = {"team": "a", "applyset.kubernetes.io/part-of": "applyset-1-v1"}
        body = {"kind": "ShoalService", "metadata": metadata, "spec": self.spec}
        return read_service(copy.deepcopy(body | {"status": self.status}))

    def of_kind(self, kind):
        return [body for body in self.objects.values() if body["kind"] == kind]

    def step(self, writes=None):
        """The operator ends after so many writes, of which the status is the first."""
        seen = self.of_kind("ShoalCluster"), self.of_kind("Service"), self.heard, self.backoff
        plan = plan_service(self.service(), ServiceObservation(*seen), self.now)
        self.tended, before = plan.tended, self.routed
        for write in [plan.status, *plan.actions][:writes]:
            if write is plan.status:
                self.status = json.loads(json.dumps(to_json(plan.status)))
            elif isinstance(write, Apply):
                old = self.objects.get(key_of(write.body), {})
                assert bool(old) == write.exists
                uid = old["metadata"]["uid"] if old else f"uid-{next(self._uids)}"
                metadata = write.body["metadata"] | {"uid": uid, "generation": 1}
                self.objects[key_of(write.body)] = old | write.body | {"metadata": metadata}
            else:
                del self.objects[key_of(write.body)]
        if self.routed != before:
            self.left_at[before] = self.now
        return plan

    def run_clusters(self):
        for member in self.tended:
            if (body := self.objects.get(key_of(member.body))) is None:
                continue
            pods, uid = [f"{member.name}-head", f"{member.name}-worker"], member.id.uid
            if image_of(body) == "broken":
                degraded = {"type": "Degraded", "status": "True", "reason": "ErrImagePull"}
                body["status"] = {"conditions": [degraded | {"message": "No such image."}]}
                continue
            ready = {"type": "HeadReady", "status": "True", "reason": "Ready"}
            body["status"] = {"conditions": [ready], "servingPods": pods, "headPodName": pods[0]}
            body["status"]["observedGeneration"] = 1
            path = member.config.written["applications"][0]["import_path"]
            state = ApplicationStatus("DEPLOY_FAILED" if path == "broken" else "RUNNING", path)
            report = ServeReport(member.config.id, {"app": state}, dict.fromkeys(pods, "HEALTHY"))
            self.heard[uid] = Heard(report)

    def settle(self, clusters=True):
        for _ in range(20):
            before = copy.deepcopy((self.objects, self.status, self.heard))
            self.step()
            if clusters:
                self.run_clusters()
            if before == (self.objects, self.status, self.heard):
                return
        raise AssertionError("the plan never comes to rest")

    @property
    def routed(self):
        return (
            self.objects.get(SERVE, {}).get("spec", {}).get("selector", {}).get("shoal.dev/cluster")
        )

    @property
    def active(self):
        return self.objects[f"ShoalCluster/{self.routed}"]

    @property
    def pending(self):
        return self.objects[f"ShoalCluster/{self.status['pendingServiceStatus']['rayClusterName']}"]

    def images(self):
        return sorted(map(image_of, self.of_kind("ShoalCluster")))

    def condition(self, kind):
        return find(self.service().status.conditions, kind)

    def holding(self):
        return {each["type"] for each in self.status["conditions"] if each["status"] == "True"}


def image_of(cluster):
    return cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["image"]


def path_of(site, cluster):
    return site.heard[cluster["metadata"]["uid"]].report.applications["app"].message


@pytest.fixture
def site(world):
    site = Site(world)
    site.settle()
    return site


def test_the_service_has_its_address_at_once_and_no_pod_until_a_cluster_is_healthy(world):
    site = Site(world)
    site.settle(clusters=False)
    assert (site.routed, site.holding()) == ("none", set())
    assert site.condition("Ready").reason == "WaitingForCluster"
    assert site.status["endpoints"]["serve"] == "http://web-serve-svc.ns.svc:8000"
    site.settle()
    assert site.holding() == {"Ready", "UpToDate"}
    assert (site.status["serviceStatus"], site.status["numServeEndpoints"]) == ("Running", 2)
    assert (
        site.objects["Service/web-head-svc"]["spec"]["selector"]["shoal.dev/cluster"] == site.routed
    )
    assert site.active["metadata"]["labels"]["team"] == "a"
    assert "applyset.kubernetes.io/part-of" not in site.active["metadata"]["labels"]
    assert site.step().actions == []


def test_applications_sizes_and_new_groups_change_in_place(site):
    name = site.routed
    site.configure("app:two")
    site.group["replicas"] = 5
    site.world.add_group("more")
    site.settle(clusters=False)
    assert site.holding() == {"Ready"}
    site.settle()
    assert (site.routed, site.images(), path_of(site, site.active)) == (
        name,
        ["shoal:1"],
        "app:two",
    )
    assert [each.get("replicas") for each in site.active["spec"]["workerGroupSpecs"]] == [5, None]
    assert site.holding() == {"Ready", "UpToDate"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda site: site.group.update(labels={"a": "b"}),
        lambda site: site.world.spec["workerGroupSpecs"].clear(),
        lambda site: site.world.spec.update(encryption={"enabled": False}),
        lambda site: site.configure("app:one", http_options={"request_timeout_s": 5}),
    ],
)
def test_what_running_pods_cannot_follow_makes_a_new_cluster(site, edit):
    old = site.routed
    edit(site)
    site.settle()
    assert site.routed != old and len(site.images()) == 2


def test_an_upgrade_leaves_the_old_cluster_alone_and_deletes_it_after_the_delay(site):
    old = copy.deepcopy(site.active)
    site.world.set_image("shoal:2")
    site.configure("app:two", http_options={"port": 8001})
    site.settle(clusters=False)
    assert site.active == old and site.holding() == {"Ready", "UpgradeInProgress"}
    assert site.objects[SERVE]["spec"]["ports"][0]["targetPort"] == 8000
    site.settle()
    assert (image_of(site.active), path_of(site, old)) == ("shoal:2", "app:one")
    assert site.objects[SERVE]["spec"]["ports"][0]["targetPort"] == 8001
    assert site.holding() == {"Ready", "UpToDate"}
    assert site.step().again_at == site.now + 60
    site.now += 59
    assert site.step().actions == []
    site.now += 1
    site.settle()
    assert site.images() == ["shoal:2"] and "retiringClusters" not in site.status


def test_the_head_s_service_keeps_the_old_head_s_ports_until_the_switch(site):
    def client_port():
        ports = site.objects["Service/web-head-svc"]["spec"]["ports"]
        return next(each["targetPort"] for each in ports if each["name"] == "client")

    site.world.spec["headGroupSpec"]["rayStartParams"] = {"client-port": 10002}
    site.settle(clusters=False)
    assert client_port() == 10001
    site.settle()
    assert client_port() == 10002


def test_the_traffic_waits_for_every_proxy_and_for_a_fresh_word_from_serve(site):
    old = site.routed
    site.world.set_image("shoal:2")
    site.settle(clusters=False)
    site.run_clusters()
    late = site.pending["status"]["servingPods"].pop()
    site.settle(clusters=False)
    assert (site.routed, site.condition("UpToDate").reason) == (old, "WaitingForProxies")
    site.pending["status"]["servingPods"].append(late)
    site.heard.clear()
    site.settle(clusters=False)
    assert site.routed == old
    assert site.status["activeServiceStatus"]["applicationStatuses"]["app"]["status"] == "RUNNING"


@pytest.mark.parametrize(
    ("image", "path", "reason"),
    [("broken", "app:one", "ErrImagePull"), ("shoal:2", "broken", "DeployFailed")],
)
def test_a_new_cluster_that_is_unhealthy_takes_no_traffic_and_goes_when_the_edit_is_undone(
    site, image, path, reason
):
    old = site.routed
    site.world.set_image(image)
    site.configure(path)
    site.settle()
    assert site.routed == old and site.holding() == {"Ready", "UpgradeInProgress", "Degraded"}
    assert site.condition("UpgradeInProgress").reason == site.condition("Degraded").reason == reason
    assert site.pending["metadata"]["name"] in site.condition("Degraded").message
    site.world.set_image("shoal:1")
    site.configure("app:one")
    site.settle()
    assert (site.routed, site.images(), site.holding()) == (old, ["shoal:1"], {"Ready", "UpToDate"})


def test_a_new_cluster_that_waits_for_quota_says_so(site):
    site.world.set_image("shoal:2")
    site.settle(clusters=False)
    queued = {"type": "Admitted", "status": "False", "reason": "Queued", "message": "No GPU."}
    site.pending["status"] = {"conditions": [queued]}
    site.settle(clusters=False)
    waiting = site.condition("UpgradeInProgress")
    assert waiting.reason == "Queued" and waiting.message.endswith("No GPU.")


def test_a_cluster_that_runs_outside_its_queue_is_named(site):
    outside = {"type": "Admitted", "status": "False", "reason": "OutsideQueue", "message": "Old."}
    site.active["status"]["conditions"].append(outside)
    site.settle(clusters=False)
    assert f"Cluster {site.routed}: Old." in site.status["warnings"]


def test_a_cluster_s_certificate_names_the_service_s_own_head_services(site):
    site.world.spec["headGroupSpec"]["headService"] = {"metadata": {"name": "admin"}}
    site.settle()
    hosts = {each.value for each in host_names(read_cluster(site.active))}
    assert hosts >= {"web-head-svc.ns.svc", "admin.ns.svc", f"{site.routed}-head-svc.ns.svc"}


def test_a_second_edit_replaces_the_pending_cluster_under_a_name_never_used(site):
    seen = set()
    for image in "shoal:2", "shoal:3", "shoal:2":
        site.world.set_image(image)
        site.settle(clusters=False)
        assert site.images() == ["shoal:1", image]
        seen.add(site.pending["metadata"]["name"])
    assert len(seen) == 3


def test_undoing_an_upgrade_returns_to_the_cluster_that_is_retiring(site):
    old = site.routed
    for image in "shoal:2", "shoal:1":
        site.world.set_image(image)
        site.settle()
    assert site.routed == old and site.images() == ["shoal:1", "shoal:2"]


def test_a_wrong_edit_is_reported_and_changes_nothing(site):
    objects = copy.deepcopy(site.objects)
    site.world.set_image("shoal:2")
    site.spec["serveConfigV2"] = "applications: ["
    site.settle()
    assert site.objects == objects and site.holding() == {"Ready", "Degraded"}
    assert "spec.serveConfigV2, line 1" in site.condition("Degraded").message
    assert [each.name for each in site.tended] == [site.routed]


def test_what_is_deleted_by_hand_comes_back(site):
    old = site.routed
    del site.objects[SERVE]
    site.settle(clusters=False)
    assert site.routed == old
    del site.objects[f"ShoalCluster/{old}"]
    site.settle()
    assert site.routed != old and site.holding() == {"Ready", "UpToDate"}


def test_a_renamed_service_stays_until_its_successor_is_accepted(site):
    old = site.routed
    site.spec["serveService"] = {"metadata": {"name": "front"}}
    site.backoff.fail("Service/front", Problem("ServiceRefused", "It exists."), site.now)
    site.settle()
    assert (site.routed, site.condition("Degraded").reason) == (old, "ServiceRefused")
    site.now += 1
    site.settle()
    assert SERVE not in site.objects
    assert site.objects["Service/front"]["spec"]["selector"]["shoal.dev/cluster"] == old


def test_the_strategy_none_keeps_the_one_cluster(site):
    old = site.routed
    site.spec["upgradeStrategy"] = {"type": "None"}
    site.world.set_image("shoal:2")
    site.settle()
    assert (site.routed, site.images()) == (old, ["shoal:2"])
    assert site.active["spec"]["upgradeStrategy"]["type"] == "None"
    site.world.spec["upgradeStrategy"] = {"type": "RollingUpdate"}
    site.settle()
    assert site.active["spec"]["upgradeStrategy"]["type"] == "RollingUpdate"
    site.configure("app:one", http_options={"port": 8001})
    site.settle()
    assert "http_options can change only with a new cluster" in site.condition("Degraded").message


def test_suspending_in_mid_upgrade_leaves_no_cluster_running(site):
    site.world.set_image("broken")
    site.world.spec["suspend"] = True
    site.settle()
    site.now += 60
    site.settle()
    assert [each["spec"]["suspend"] for each in site.of_kind("ShoalCluster")] == [True]
    assert site.condition("Ready").reason == "Suspended"


def test_the_users_services_ports_and_policy_are_kept(site):
    site.configure("app:one", grpc_options={"grpc_servicer_functions": ["f"]})
    ports = [{"name": "serve", "port": 80}, {"port": 9000, "targetPort": 7}]
    site.spec["serveService"] = {"spec": {"type": "LoadBalancer", "ports": ports}}
    site.spec["excludeHeadPodFromServeSvc"] = True
    site.world.spec["headGroupSpec"]["headService"] = {"metadata": {"name": "admin"}}
    site.world.spec |= {"networkPolicy": {"enabled": True}, "tls": {"secretName": "mine"}}
    site.settle()
    spec, cluster = site.objects[SERVE]["spec"], site.active["spec"]
    assert [(each["name"], each["port"], each["targetPort"]) for each in spec["ports"]] == [
        ("serve", 80, 8000),
        ("port-9000", 9000, 7),
        ("serve-grpc", 9001, 9000),
    ]
    assert (spec["selector"]["shoal.dev/node-type"], site.status["numServeEndpoints"]) == (
        "worker",
        1,
    )
    assert "Service/admin" in site.objects and "headService" not in cluster["headGroupSpec"]
    assert cluster["tls"]["serverName"] == "web-head-svc.ns.svc"
    site.world.spec = cluster
    site.world.settle()
    rules = site.world.dependents["NetworkPolicy/demo-shoal"]["spec"]["ingress"]
    assert rules[-1] == {"ports": [{"port": 8000}, {"port": 9000}]}


def test_what_puts_requests_at_risk_is_warned_of(site):
    site.group["template"]["spec"]["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}}
    site.group["template"]["spec"]["terminationGracePeriodSeconds"] = 20
    site.world.spec["journal"] = {"enabled": False}
    site.settle()
    report = site.heard[site.active["metadata"]["uid"]].report
    deployments = {"Model": DeploymentStatus("HEALTHY", replicas_on_head=1)}
    report.applications["app"] = ApplicationStatus("RUNNING", "", deployments)
    site.settle(clusters=False)
    words = "journal", "only 10 s", "Probe", "CPU: 0"
    for warning, word in zip(site.status["warnings"], words, strict=True):
        assert word in warning


def test_a_pod_without_a_proxy_is_a_working_node_that_takes_no_requests(site):
    world = site.world
    site.group["replicas"] = 4
    site.settle()
    world.spec = site.active["spec"]
    world.nodes["demo-head"] = {"owns_references": True}
    world.settle()
    idle, lost, *_ = world.names()
    assert world.budget("work") == 3 and len(world.status["servingPods"]) == 5
    started = {"containerStatuses": [{"name": "node", "started": True}]}
    world.pods[idle]["status"] = started
    world.settle()
    assert world.condition("Ready").status == "True" and idle not in world.status["servingPods"]
    assert (world.budget("work"), world.budget(None)) == (2, 0)
    world.pods[lost]["status"] = started | {
        "conditions": [{"type": "ContainersReady", "status": "True"}]
    }
    world.runtime = {"active_jobs": [Submission("job", "RUNNING", node_id="id-demo-head")]}
    world.settle()
    assert (world.status["readyWorkerReplicas"], world.budget(None)) == (3, 1)


@pytest.mark.parametrize("seed", range(10))
def test_no_order_of_edits_and_restarts_moves_traffic_wrongly_or_cuts_it_short(site, seed):
    chance = random.Random(seed)
    for _ in range(150):
        roll, clusters, routed = chance.random(), set(site.objects), site.routed
        if roll < 0.15:
            site.world.set_image(chance.choice(["shoal:1", "shoal:2", "shoal:3", "broken"]))
        elif roll < 0.25:
            site.configure(chance.choice(["app:one", "app:two", "broken"]))
        elif roll < 0.35:
            site.now += chance.randrange(40)
        elif roll < 0.55:
            site.run_clusters()
        elif roll < 0.7:
            site.step(writes=chance.randrange(3))
            site.heard, site.tended = {}, []
        else:
            site.step()
        assert image_of(site.active) != "broken"
        if site.routed != routed and site.heard:
            assert path_of(site, site.active) != "broken"
        for key in clusters - set(site.objects):
            assert site.now >= site.left_at.get(key.partition("/")[2], 0) + 60
    site.world.set_image("shoal:4")
    site.configure("app:one")
    for _ in range(2):
        site.settle()
        site.now += 60
    assert (site.images(), site.holding()) == (["shoal:4"], {"Ready", "UpToDate"})
