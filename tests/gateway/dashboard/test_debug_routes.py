"""The routes behind the Debug page."""

import pytest

ROUTES = [("GET", "causes"), ("GET", "stacks"), ("GET", "held"), ("POST", "profile")]


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_they_need_the_token(web, method, route):
    assert web(method, f"/ui/debug/{route}", headers={}).status == 401


@pytest.mark.parametrize(
    ("method", "route", "why"),
    [
        ("GET", "causes?target=abc", "not the id"),
        ("GET", "stacks?target=nothing", "is known as 'nothing'"),
        ("GET", "stacks?target=first&kind=planet", "Unknown kind"),
        ("POST", "profile?seconds=soon", "whole number"),
        ("POST", "profile?seconds=301", "1 to 300 s"),
    ],
)
def test_bad_input_is_refused_with_the_reason(web, method, route, why):
    reply = web(method, f"/ui/debug/{route}")
    assert (reply.status, why in reply.text) == (400, True), reply.text
