"""Finding things on the dashboard's page. A test that imports this needs Playwright."""

import os

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = """<img src=x onerror="alert('x')">&amp;"""


def rows(page):
    return page.locator(".grows .rows .row")


def names(page):
    return rows(page).locator("> :first-child")


def cut_off(page):
    """The controls that reach beyond the screen."""
    return page.evaluate(
        """[...document.querySelectorAll("input, select, .button, .chip, header button")]
          .filter((each) => each.getBoundingClientRect().right > innerWidth)
          .map((each) => each.outerHTML)"""
    )


def screenshot(page, name):
    """Only if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{page.viewport_size['width']}-{name}.png")


def open_tab(page, tab):
    page.get_by_role("navigation").get_by_text(tab).click()
    expect(page).to_have_title(f"{tab} · Shoal")


def open_row(page, tab, text):
    open_tab(page, tab)
    rows(page).filter(has_text=text).first.get_by_role("link").first.click()
    return page.locator("#details")
