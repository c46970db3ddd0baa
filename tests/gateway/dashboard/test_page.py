"""The page in headless Chromium, against a real cluster."""

import os
import re
import shlex

import shoal
from browsing import MARKUP, expect, open_row, open_tab
from shoal.util.placement_group import placement_group
from shoal.util.scheduling_strategies import PlacementGroupSchedulingStrategy

# Gives a node's processes two GPUs, which are 20% and 80% busy.
FAKE_GPUS = """
import pathlib, sys, fake_nvml, shoal.node.gpus
shoal.node.gpus.DEVICE_DIR = folder = str(pathlib.Path(__file__).parent)
pathlib.Path(folder, "nvidiactl").touch()
cards = [fake_nvml.card("GPU-a", use=20), fake_nvml.card("GPU-b", use=80)]
sys.modules["pynvml"] = fake_nvml.FakeNvml(cards)
"""


def test_names_errors_and_logs_with_markup_are_plain_text(page, web):
    @shoal.remote
    def fail():
        raise ValueError(MARKUP)

    @shoal.remote
    class Talker:
        def talk(self):
            print(MARKUP)

    talker = Talker.options(name=MARKUP).remote()
    shoal.wait([talker.talk.remote(), fail.options(name=MARKUP).remote()], num_returns=2)
    group = placement_group([{MARKUP: 1}], name=MARKUP)
    web.submit(f"echo {shlex.quote(MARKUP)}; exit 3", submission_id=MARKUP)

    for tab in ("Actors", "Tasks", "Groups", "Jobs"):
        details = open_row(page, tab, MARKUP)
        expect(details.locator("h1")).to_contain_text(MARKUP)
        expect(details.locator("pre").filter(has_text="<img src=x").first).to_be_visible()
        assert page.locator("#workspace img").count() == 0
    for tab, kind in [("Failures", "task"), ("Overview", "job"), ("Pending", "placement group")]:
        open_tab(page, tab)
        expect(page.locator("article", has_text=kind).locator("b", has_text=MARKUP)).to_be_visible()
        assert page.locator("#workspace img").count() == 0
    shoal.util.remove_placement_group(group)


def test_an_actor_and_its_group_are_known_by_its_repr(page):
    @shoal.remote(num_cpus=0.001)
    class Wrapper:
        def __repr__(self):
            return "my_objective"

    group = placement_group([{"CPU": 1}])
    actor = Wrapper.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote()
    shoal.get(actor.__ray_ready__.remote())
    details = open_row(page, "Actors", "my_objective")
    expect(details.locator("h1")).to_contain_text("Wrapper my_objective")
    expect(details).to_contain_text("0.001 CPU")
    expect(open_row(page, "Groups", "my_objective")).to_contain_text(group.id.hex())
    shoal.util.remove_placement_group(group)


def test_pending_work_shows_its_reason_and_failures_their_traceback(page):
    @shoal.remote
    def divide(number):
        raise ZeroDivisionError(f"cannot divide {number}")

    shoal.wait([divide.remote(number) for number in range(3)], num_returns=3)
    stuck = divide.options(name="huge", num_cpus=99).remote(0)
    page.goto("/#/pending")
    expect(page.locator("article", has_text="huge")).to_contain_text("the largest node has")
    shoal.cancel(stuck)
    page.goto("/#/failures")
    failure = page.locator("article", has_text="ZeroDivisionError")
    expect(failure.locator(".tag")).to_contain_text("3")
    expect(failure.locator("pre")).to_contain_text(re.compile(r"line \d+, in divide"))


def test_a_job_s_log_is_followed_and_the_job_can_be_stopped(page, web, gate, tmp_path):
    wait = f"until [ -e {tmp_path}/gate ]; do sleep 0.02; done"
    web.submit(f"echo one; {wait}; echo two; sleep 1000", submission_id="long")
    details = open_row(page, "Jobs", "long")
    expect(details.locator(".log")).to_have_text("one")
    gate.open()
    expect(details.locator(".log")).to_have_text("one two")
    page.once("dialog", lambda dialog: dialog.accept())
    details.get_by_role("button", name="Stop job").click()
    expect(details.locator("h1")).to_contain_text("Stopped")


def test_a_node_s_log_files_can_be_read_and_no_others(page, web):
    pid = shoal.get(shoal.remote(lambda: print("\x1b[31mred\x1b[0m line") or os.getpid()).remote())
    open_row(page, "Logs", f"-{pid}.out")
    expect(page.locator(".log")).to_contain_text("red line")
    node = shoal.get_runtime_context().get_node_id()
    assert web("GET", f"/ui/log?node={node}&filename=../journal/journal.sqlite").status == 400
    assert web("GET", f"/ui/log?node={node}&filename=../journal/journal.sqlite&offset=0").text == ""


def test_each_gpu_has_its_line_and_a_lost_node_is_a_failure(page, nodes, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAKE_GPUS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    node = nodes.add_node(num_gpus=2, node_name="with-gpus")
    chart = open_row(page, "Nodes", "with-gpus").locator(".chart", has_text="Use of each GPU")
    expect(chart.locator(".legend span")).to_have_text(["#0 20%", "#1 80%"])
    expect(chart.locator("path.line")).to_have_count(2)
    expect(page.locator(".gpus span")).to_have_count(2)
    nodes.remove_node(node, allow_graceful=False)
    page.goto("/#/failures")
    expect(page.locator("article b", has_text="with-gpus")).to_be_visible()


def test_the_theme_is_remembered_and_signing_out_brings_back_the_form(page):
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("token")).to_be_visible()


def test_a_deadlock_leads_to_a_stack_and_a_flame_graph_in_which_markup_is_text(page, log):
    @shoal.remote
    class Knot:
        def tie(self, me):
            def inner():
                log.add()
                shoal.get(me.tie.remote(me))  # <img src=x>

            names = [name for name in ("co_name", "co_qualname") if hasattr(inner.__code__, name)]
            inner.__code__ = inner.__code__.replace(**dict.fromkeys(names, MARKUP))
            inner()

    knot = Knot.options(name="knot").remote()
    knot.tie.remote(knot)
    log.wait_for(1)
    open_row(page, "Actors", "Knot").get_by_role("link", name="Explain").click()
    cause = page.locator("article", has_text="deadlock")
    expect(cause).to_contain_text("shoal.get(me.tie.remote(me))  # <img src=x>")
    cause.get_by_role("link", name="Stack").click()
    expect(page.locator("article", has_text="runs Knot.tie")).to_contain_text(f"in {MARKUP}")
    page.get_by_label("Duration").select_option("1")
    page.get_by_role("button", name="Profile").click()
    page.locator(".flame", has_text=MARKUP).click()
    expect(page.locator(".flames > .flame")).to_have_count(3)
    assert page.locator("#workspace img").count() == 0
    shoal.kill(knot)
