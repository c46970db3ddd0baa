import pytest

import shoal
from headless import chromium
from shoal.cluster_utils import Cluster
from steering import PATIENCE_S
from web_client import WebClient


@pytest.fixture(scope="module")
def nodes():
    nodes = Cluster()
    nodes.add_node(num_cpus=4, include_dashboard=True, node_name="first")
    yield nodes
    shoal.shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def web(nodes):
    return WebClient(nodes.head_node.started)


@pytest.fixture(scope="module")
def browser(nodes):
    with chromium() as browser:
        if not shoal.is_initialized():
            shoal.init(nodes.address, log_to_driver=False)
        yield browser


@pytest.fixture(scope="module")
def tab(browser, web):
    """One for all of a module's tests, since each new one costs a process."""
    tab = browser.new_context(base_url=f"http://{web.address}").new_page()
    tab.set_default_timeout(1000 * PATIENCE_S)
    faults, urls = [], []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: "Policy" in message.text and faults.append(message.text))
    tab.on("request", lambda request: urls.append(request.url))
    return tab, faults, urls


@pytest.fixture
def page(tab, web):
    """Signed in. A script's error, a breach of the policy or a foreign request fails the test."""
    from browsing import expect

    page, faults, urls = tab
    del faults[:], urls[:]
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto("/#/groups")
    if page.title().startswith("Sign in"):
        page.get_by_label("token").fill(web.token)
        page.get_by_role("button", name="Sign in").click()
    expect(page).to_have_title("Groups · Shoal")
    yield page
    assert not faults
    assert all(url.startswith(f"http://{web.address}/") and web.token not in url for url in urls)
