"""Plain HTTP requests to a dashboard, with no redirect followed and no cookie kept."""

import http.client
import json
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)


class WebClient:
    def __init__(self, head):
        self.address, self.token = head.dashboard_url, head.token
        self.bearer = {"Authorization": f"Bearer {head.token}"}

    def __call__(self, method, path, body=None, headers=None):
        """With the token, unless `headers` are given."""
        connection = http.client.HTTPConnection(self.address, timeout=60)
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, self.bearer if headers is None else headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def submit(self, entrypoint, **more):
        reply = self("POST", "/api/jobs/", {"entrypoint": entrypoint, **more})
        return reply.json()["submission_id"]
