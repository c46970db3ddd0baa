"""The Time and Memory pages in headless Chromium, and their routes."""

import re
import time

import numpy as np
import pytest

import shoal
from browsing import MARKUP, expect, open_tab, screenshot


def test_a_job_s_timeline_zooms_and_leads_to_a_task(page):
    nap = shoal.remote(lambda *_: time.sleep(0.3))
    shoal.get(nap.options(name=MARKUP).remote(nap.remote()))
    open_tab(page, "Time")
    expect(page.locator(".card", has_text="Critical path").first).to_contain_text(MARKUP)
    expect(page.locator(".span.critical")).to_have_count(2)
    assert page.locator("#workspace img").count() == 0

    span = page.get_by_title(MARKUP)
    span.scroll_into_view_if_needed()
    box = span.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4 + 8, box["y"] + 5, steps=4)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"start=[\d.]+&end=[\d.]+$"))
    page.reload()
    expect(page.get_by_role("link", name="Whole job")).to_be_visible()
    span.click()
    expect(page.locator("#details h1")).to_contain_text(MARKUP)


def test_the_memory_page_names_the_variable(page):
    make = shoal.remote(lambda: np.zeros(2**20, "u1")).options(name=MARKUP)

    @shoal.remote
    class Keeper:
        def fill(self):
            self.leaked = [make.remote() for _ in range(3)]
            shoal.wait(self.leaked, num_returns=3)

    keeper = Keeper.remote()
    shoal.get(keeper.fill.remote())
    open_tab(page, "Memory")
    expect(page.locator("article")).to_contain_text(f"3 objects from task {MARKUP}")
    expect(page.locator("article")).to_contain_text("Kept by self.leaked (list)")
    screenshot(page, "memory")
    assert page.locator("#workspace img").count() == 0


@pytest.mark.parametrize("route", ["time", "memory"])
def test_the_routes_need_the_token(web, route):
    assert web("GET", f"/ui/use/{route}", headers={}).status == 401


@pytest.mark.parametrize(("query", "why"), [("job=nothing", "No job"), ("end=soon", "a number")])
def test_bad_input_is_refused_with_the_reason(web, query, why):
    reply = web("GET", f"/ui/use/time?{query}")
    assert (reply.status, why in reply.text) == (400, True), reply.text
