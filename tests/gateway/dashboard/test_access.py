import re
from urllib.parse import urlencode

import pytest

from securing import TokenVolume
from shoal.gateway.dashboard.app import build_app
from shoal.gateway.services import Services
from shoal.wire.credentials import Credentials
from web_client import WebClient

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
HEALTH = {"/healthz", "/api/gcs_healthz"}


def every_route():
    known = {"{slash}": "/", "{scheme}": "gcs", "{resource}": "tasks"}
    app = build_app(Services(Credentials("unused"), ("127.0.0.1", 0), b""), print)
    for route in app.router.routes():
        info = route.get_info()
        path = info.get("path") or info["formatter"]
        yield route.method, re.sub(r"\{\w+\}", lambda match: known.get(match[0], "x"), path)


def sign_in(web):
    reply = web("POST", "/", urlencode({"token": web.token}), FORM)
    assert reply.status == 303
    return reply.headers["Set-Cookie"]


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer ", "Bearer é", "Basic {token}"])
def test_every_route_but_health_needs_the_token(web, header):
    headers = {"Authorization": header.format(token=web.token)} if header else {}
    routes = [*every_route(), ("GET", "/nothing"), ("GET", f"/api/version?token={web.token}")]
    assert ("PUT", "/api/packages/gcs/x") in routes
    statuses = {
        (method, path): web(method, path, headers=headers).status for method, path in routes
    }
    assert statuses == {(method, path): 200 if path in HEALTH else 401 for method, path in routes}


@pytest.mark.parametrize("body", [b"token=wrong", b"", b"token=%ff%fe", b"token=\xff"])
def test_a_wrong_token_gets_the_form_again_and_no_cookie(web, body):
    reply = web("POST", "/", body, FORM)
    assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)
    assert "not this cluster's token" in reply.text


def test_the_cookie_opens_only_the_page(web):
    cookie = sign_in(web)
    assert {"HttpOnly", "SameSite=Lax"} <= set(cookie.split("; "))
    assert web.token not in cookie
    headers = {"Cookie": cookie.partition(";")[0], "X-Shoal-Page": "1"}
    for path in ("/", "/static/app.js", "/ui/cluster"):
        assert web("GET", path, headers=headers).status == 200
    assert web("POST", "/api/jobs/", {"entrypoint": "true"}, headers).status == 401
    assert web("POST", "/ui/../api/jobs/", {"entrypoint": "true"}, headers).status == 404
    linked = {**headers, "Sec-Fetch-Site": "cross-site"}
    assert [web("GET", path, headers=linked).status for path in ("/", "/ui/cluster")] == [200, 401]


def test_a_write_must_come_from_the_page_and_signing_out_ends_the_session(web):
    headers = {"Cookie": sign_in(web).partition(";")[0]}
    assert web("POST", "/ui/sign-out", headers=headers).status == 403
    assert web("POST", "/ui/sign-out", headers={**headers, "X-Shoal-Page": "1"}).status == 200
    assert web("GET", "/ui/cluster", headers=headers).status == 401


def test_a_sign_in_lasts_for_as_long_as_its_token_is_accepted(cluster, tmp_path, monkeypatch):
    volume = TokenVolume(tmp_path / "secret", "old")
    for name, path in volume.env.items():
        monkeypatch.setenv(name, path)
    web = WebClient(cluster.add_node(include_dashboard=True).started)
    cookie = {"Cookie": sign_in(web).partition(";")[0]}
    volume.set("new", "old")
    assert web("GET", "/ui/cluster", headers=cookie).status == 200
    volume.set("new")
    assert web("GET", "/ui/cluster", headers=cookie).status == 401
    assert web("GET", "/ui/cluster", headers={"Authorization": "Bearer new"}).status == 200


def test_even_an_error_carries_the_content_security_policy(web):
    for reply in (web("GET", "/"), web("GET", "/", headers={}), web("GET", "/api/jobs/<b>")):
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in policy
    assert (reply.status, reply.headers.get_content_type()) == (404, "text/plain")
