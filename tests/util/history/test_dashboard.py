"""`shoal history` as a process, with its dashboard."""

import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from headless import chromium
from web_client import WebClient

GOLDEN = Path(__file__).parent / "format-1/etl.shoal.zip"


@pytest.fixture(scope="module")
def web():
    command = [sys.executable, "-m", "shoal.cli", "history", GOLDEN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (line for line in process.stdout if line.startswith(("Dashboard:", "Token:")))
            url, token = (next(lines).split()[1] for _ in range(2))
            yield WebClient(SimpleNamespace(dashboard_url=url.removeprefix("http://"), token=token))
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_it_is_behind_a_token_and_changes_nothing(web):
    assert web("GET", "/ui/tasks", headers={}).status == 401
    assert len(web("GET", "/ui/tasks?name=parse").json()["rows"]) == 8
    assert web("GET", "/api/jobs/etl").json()["status"] == "FAILED"
    for method, path in (("POST", "/api/jobs/"), ("DELETE", "/api/jobs/etl")):
        assert "needs a running cluster" in web(method, path, {"entrypoint": "true"}).text
    assert web("GET", "/api/serve/applications/").status == 404


def test_every_page_shows_it(web, tmp_path):
    from browsing import expect

    with chromium() as browser:
        page, faults = browser.new_page(base_url=f"http://{web.address}"), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto("/")
        page.get_by_label("token").fill(web.token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#saved")).to_contain_text("The history of job etl")
        [failed] = web("GET", "/ui/tasks?name=parse&state=FAILED").json()["rows"]
        for number, (address, text) in enumerate({
            "overview": "Tasks running",
            "nodes": "far",
            "actors": "Ledger",
            "failures": "shard 7 has <b>no</b> header",
            "events": "Node left",
            "time": "Critical path",
            "logs": "worker-",
            "jobs?open=jobs/etl": "the token is [token]",
            f"tasks?open=tasks/{failed['task_id']}": "parsing 7",
        }.items()):  # fmt: skip
            page.goto(f"/#/{address}")
            expect(page.locator("#workspace")).to_contain_text(text)
            expect(page.locator("#problem")).to_be_empty()
            page.screenshot(path=tmp_path / f"{number}.png")
    assert not faults
