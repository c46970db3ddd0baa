"""The page with 100,000 tasks on record: half with their owner, and half with the head."""

import re
import time

import pytest

import shoal
from browsing import MARKUP, cut_off, expect, names, open_tab, rows, screenshot
from shoal.cluster_utils import Cluster

HALF = 50_000
TABS = [
    "Overview", "Nodes", "Jobs", "Actors", "Tasks", "Groups", "Pending", "Failures", "Events",
    "Logs", "Time", "Memory", "Debug",
]  # fmt: skip


@pytest.fixture(scope="module")
def nodes():
    @shoal.remote
    def step(seconds=0, error=None):
        if seconds:
            time.sleep(seconds)
        if error:
            raise ValueError(error)

    def run(job, slow_s):
        """What will be looked for comes first, and so is far from the rows that are listed."""
        shoal.get(step.options(name=f"slow-{job}").remote(slow_s))
        shoal.get(step.options(name=f"{MARKUP} {job}").remote())
        shoal.wait([step.options(name=f"broken-{job}").remote(error=f"no shard {job}")])
        shoal.get([step.remote() for _ in range(HALF - 3)])

    nodes = Cluster()
    config = {"task_history_size": HALF}
    nodes.add_node(num_cpus=2, include_dashboard=True, node_name="first", _system_config=config)
    with shoal.init(nodes.address, log_to_driver=False):
        run("ended", 1.0)
    shoal.init(nodes.address, log_to_driver=False)
    run("living", 0.7)
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


def test_filter_and_order_cover_every_task(page):
    open_tab(page, "Tasks")
    expect(page.locator(".chip", has_text="All")).to_contain_text("100,000")
    expect(page.locator(".bar .tools")).to_contain_text("First 5,000 rows")
    page.locator(".grows .table").evaluate("table => table.scrollTop = table.scrollHeight")
    expect(rows(page).last).to_be_in_viewport()
    assert rows(page).count() < 100
    page.get_by_role("button", name="Duration").click()
    expect(names(page).nth(0)).to_have_text("slow-ended")
    expect(names(page).nth(1)).to_have_text("slow-living")
    short_id = rows(page).first.locator(".mono").first.inner_text()
    for text, found in [
        ("onerror", [f"{MARKUP} ended", f"{MARKUP} living"]),
        ("failed FIRST shard ended", ["broken-ended"]),
        (f"{short_id} slow", ["slow-ended"]),
    ]:
        page.get_by_label("Filter").fill(text)
        expect(page.locator(".bar .tools")).to_have_text(re.compile(f"^{len(found)} row"))
        assert sorted(names(page).all_inner_texts()) == found
    assert page.locator("#workspace img, .note").count() == 0


@pytest.mark.parametrize("size", [(1440, 900), (375, 667)], ids=["desktop", "phone"])
def test_every_page_loads_whole_and_fits(page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    for tab in TABS:
        open_tab(page, tab)
        expect(page.locator(".loading, .note")).to_have_count(0)
        expect(page.locator("#problem")).to_be_empty()
        assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth"), tab
        assert not cut_off(page), tab
        screenshot(page, tab)
