"""What someone who looks for a fault does with the page, in headless Chromium."""

import os
import re
import sys
import time

import pytest

import shoal
from browsing import MARKUP, cut_off, expect, names, open_row, open_tab, rows, screenshot
from shoal.util import state
from shoal.util.placement_group import placement_group
from steering import eventually

PHONE = {"width": 375, "height": 667}


@shoal.remote(num_cpus=0)
def attempt(error=None, *_arguments):
    if error:
        raise ValueError(error)


@shoal.remote(num_cpus=0)
class Writer:
    def write(self, text):
        sys.stdout.write(text)
        sys.stdout.flush()
        print("on stderr", file=sys.stderr)
        return os.getpid()


def select_text(locator, text):
    locator.evaluate(
        """(element, text) => {
          const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
          while (walker.nextNode() && !walker.currentNode.data.includes(text));
          const [node, start] = [walker.currentNode, walker.currentNode.data.indexOf(text)];
          getSelection().setBaseAndExtent(node, start, node, start + text.length);
        }""",
        text,
    )


def test_the_state_the_text_and_the_order_outlast_a_reload_and_each_other(page):
    calls = [("pick 9", "no"), ("pick 10", "no"), ("pick 11", None), ("other", "no")]
    shoal.wait([attempt.options(name=n).remote(error) for n, error in calls], num_returns=4)
    open_tab(page, "Tasks")
    page.locator(".chip", has_text="Failed").click()
    expect(page.locator(".chip[aria-current]")).to_contain_text("Failed")
    page.get_by_label("Filter").press_sequentially("PICK ")
    page.get_by_role("button", name="Task", exact=True).dblclick()
    page.get_by_role("button", name="Function").click()
    expect(names(page)).to_have_text(["pick 10", "pick 9"])
    page.reload()
    expect(names(page)).to_have_text(["pick 10", "pick 9"])
    expect(page.get_by_label("Filter")).to_have_value("PICK ")
    expect(page.locator("[aria-sort]")).to_have_text(["Function", "Task"])
    page.locator(".chip", has_text="All").click()
    expect(names(page)).to_have_text(["pick 11", "pick 10", "pick 9"])
    rows(page).first.click()
    page.get_by_label("Filter", exact=True).fill("pick 9")
    page.get_by_label("Close").click()
    expect(page).to_have_url(re.compile(r"q=pick\+9&sort=-task&functions=function$"))
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("PICK ")


def test_every_page_s_filter_and_order_are_in_its_address(page):
    writer, group = Writer.remote(), placement_group([{"CPU": 0.01}])
    shoal.get(writer.write.remote("one\n"))
    for tab in ("Nodes", "Jobs", "Actors", "Groups", "Events", "Logs"):
        open_tab(page, tab)
        page.get_by_role("columnheader").first.get_by_role("button").click()
        page.get_by_label("Filter").fill(MARKUP)
        address = page.evaluate("location.href")  # Playwright hears of a change a little later
        open_tab(page, "Pending")
        page.goto(address)
        expect(page).to_have_title(f"{tab} · Shoal")
        expect(page.get_by_text("Nothing matches.")).to_be_visible()
        expect(page.get_by_label("Filter")).to_have_value(MARKUP)
        expect(page.get_by_role("columnheader").first).to_have_attribute("aria-sort", "ascending")
    shoal.util.remove_placement_group(group)


def test_a_named_task_is_found_from_its_progress_and_waits_under_its_own_name(page):
    stuck = attempt.options(resources={"absent": 1})
    refs = [stuck.options(name=name).remote() for name in ("wait-a", "wait-b", "wait-b", MARKUP)]
    actors = [Writer.options(name=name, resources={"absent": 1}).remote() for name in "xy"]
    page.goto("/#/pending?q=wait-")
    expect(page.locator("article .heading")).to_have_text(
        [re.compile(r"wait-b\D+2"), re.compile("wait-a1 absent")]
    )
    page.get_by_label("Filter").fill("Writer")
    expect(page.locator("article")).to_contain_text(["Named x, y"])
    page.goto("/#/tasks?state=FAILED&q=nothing&functions=-waiting")
    page.locator(".row", has_text="wait-b").get_by_role("link").click()
    expect(names(page)).to_have_text(["wait-b", "wait-b"])
    page.goto("/#/overview?functions=-waiting")
    page.locator(".row", has_text=MARKUP).get_by_role("link").click()
    expect(names(page)).to_have_text([MARKUP])
    for ref in refs:
        shoal.cancel(ref)
    del actors


def test_each_attempt_has_its_own_error_and_log(page, log):
    @shoal.remote(max_retries=1)
    def second_time_lucky():
        print(f"try number {len(log.lines()) + 1}", flush=True)
        log.add()
        if len(log.lines()) == 1:
            os._exit(1)

    shoal.get(second_time_lucky.remote())
    details = page.locator("#details")
    page.goto("/#/tasks?state=FAILED&q=lucky")
    rows(page).click()
    expect(details.locator(".log")).to_contain_text("try number 1")
    expect(details).to_contain_text("WorkerCrashedError")
    screenshot(page, "attempts")
    details.get_by_role("link", name="Attempt 2").click()
    expect(details.locator(".log")).to_contain_text("try number 2")
    expect(details).not_to_contain_text("WorkerCrashedError")
    page.goto("/#/failures")
    page.get_by_role("link", name="lucky").click()
    expect(details.locator(".log")).to_contain_text("try number 1")


def test_a_task_that_failed_through_its_argument_leads_to_the_one_that_raised(page):
    @shoal.remote(num_cpus=0)
    def pass_on(refs):
        shoal.wait([last := attempt.options(name="victim").remote(None, refs[0])])
        return last

    root = attempt.options(name="culprit").remote(MARKUP)
    shoal.get(pass_on.remote([attempt.options(name="between").remote(None, root)]))
    details = open_row(page, "Tasks", "victim")
    expect(details.locator("pre").first).to_contain_text(f"ValueError: {MARKUP}")
    screenshot(page, "origin")
    details.get_by_role("link", name="culprit").click()
    expect(details.locator("h1")).to_contain_text("culprit")
    page.goto("/#/failures")
    page.locator("article", has_text="victim").locator("p a").click()
    expect(details.locator("h1")).to_contain_text("culprit")


def test_a_selection_outlasts_a_growing_log_and_holds_other_updates(page):
    writer = Writer.options(name="growing").remote()
    shoal.get(writer.write.remote("first line\nhalf a"))
    details = open_row(page, "Actors", "growing")
    for selected, added in [("half", " line\n"), ("first", "third\n" * 100)]:
        expect(details.locator(".log")).to_contain_text(selected)
        select_text(details.locator(".log"), selected)
        shoal.get(writer.write.remote(added))
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # asks at once
        expect(details.locator(".log")).to_contain_text(added)
        assert page.evaluate("String(getSelection())") == selected
        assert details.locator(".log").evaluate("log => log.scrollTop") == 0
    select_text(details.locator("h1"), "growing")
    expect(page.locator("#pause")).to_have_text("Held")
    shoal.kill(writer)
    page.evaluate("getSelection().empty()")
    expect(details.locator("h1")).to_contain_text("Dead")


def test_a_log_s_filter_searches_all_of_it_and_is_in_the_address(page, web):
    writer = Writer.options(name="wordy").remote()
    hay = "hay in this stack\n" * 70_000
    shoal.get(writer.write.remote(f"a\nan early \x1b[1mNeedle\n{hay}a later needle\n{hay}"))
    details = open_row(page, "Actors", "wordy")
    details.get_by_label("Filter lines").fill("needle")
    expect(details.locator(".log")).to_have_text("an early Needle a later needle")
    details.get_by_label("Stream").select_option("stderr")
    details.get_by_label("Filter lines").fill("on std")
    page.reload()
    expect(details.locator(".log")).to_have_text("on stderr")
    web.submit("echo a; echo early needle; yes hay | head -n 300000", submission_id="wordy")
    page.goto("/#/jobs?open=jobs/wordy&find=needle")
    expect(details.locator(".log")).to_have_text("early needle")


def test_a_link_from_another_site_finds_its_reader_signed_in(page, web):
    other, address = page.context.new_page(), f"http://localhost:{web.address.split(':')[1]}/blog"
    link = f'<a href="http://{web.address}/#/nodes?q=first">look</a>'
    other.route(address, lambda route: route.fulfill(body=link, content_type="text/html"))
    other.goto(address)
    other.get_by_text("look").click()
    expect(names(other)).to_contain_text(["first"])
    other.close()


def test_the_header_says_when_the_cluster_cannot_be_reached(page):
    status = page.locator("#pause")
    expect(status).to_have_text("Live")
    page.context.set_offline(True)
    open_tab(page, "Jobs")
    expect(status).to_have_text("Unreachable")
    expect(page.locator(".table")).to_contain_text("could not be loaded")
    page.context.set_offline(False)
    open_tab(page, "Nodes")
    expect(status).to_have_text("Live")
    unanswered = []
    page.route("**/ui/cluster", lambda route: unanswered.append(route), times=1)
    open_tab(page, "Jobs")
    expect(status).to_have_text("Waiting")
    unanswered[0].continue_()
    expect(status).to_have_text("Live")


def test_a_pending_job_has_not_started(page, web):
    web.submit("true", submission_id="never", entrypoint_resources={"absent": 1})
    details = open_row(page, "Jobs", "never")
    expect(details.locator("dt")).to_have_text(["Entrypoint", "Submitted"])
    expect(rows(page).filter(has_text="never").locator(".numeric")).to_have_text(
        [re.compile(r"\d"), "", ""]
    )
    assert web("POST", "/api/jobs/never/stop").json()["stopped"]


def test_a_lost_node_has_an_event_and_its_last_lines(page, nodes):
    lost = nodes.add_node(node_name=MARKUP, resources={"far": 1})
    pid = shoal.get(Writer.options(resources={"far": 1}).remote().write.remote("last words\n"))
    eventually(lambda: state.list_logs(node_id=lost.node_id, glob_filter=f"*-{pid}.out"))
    time.sleep(1)  # twice the longest that a line waits: nothing shows that the head has it
    nodes.remove_node(lost, allow_graceful=False)
    open_tab(page, "Events")
    page.locator(".chip", has_text="Error").click()
    expect(names(page)).to_have_text(["Node died"])
    names(page).click()
    details = page.locator("#details")
    details.get_by_role("link", name=MARKUP).click()
    details.get_by_role("link", name="Events").click()
    expect(names(page)).to_have_text(["Node died", "Node joined"])
    assert page.locator("#workspace img").count() == 0
    open_row(page, "Nodes", MARKUP).get_by_role("link", name="Logs").click()
    expect(page.get_by_label("Node").locator(":checked")).to_contain_text(MARKUP)
    names(page).filter(has_text=f"-{pid}.out").click()
    expect(page.locator(".log")).to_contain_text("last words")


@pytest.mark.parametrize("size", [PHONE, {"width": 768, "height": 1024}], ids=["phone", "tablet"])
def test_on_a_small_screen_a_log_has_room_and_no_control_is_cut_off(page, size):
    writer = Writer.options(name=f"small-{size['width']}").remote()
    pid = shoal.get(writer.write.remote("readable\n"))
    page.set_viewport_size(size)
    for tab, row in [("Logs", f"-{pid}.out"), ("Actors", f"small-{size['width']}")]:
        open_tab(page, tab)
        page.get_by_label("Filter").fill(row)
        names(page).filter(has_text=re.compile(f"{row}|Writer")).click()
        expect(page.locator(".log")).to_contain_text("readable")
        assert page.locator(".log").bounding_box()["width"] > 330
        assert not cut_off(page)
        screenshot(page, f"{tab}-with-log")
