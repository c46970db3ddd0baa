"""Sends requests to HOST:PORT and repeats none. Twice a second it prints how they have gone."""

import json
import sys
import threading
import time
from http.client import HTTPConnection

answers, failures = [], []


def send(path, keeps_alive):
    connection = HTTPConnection(sys.argv[1], timeout=60)
    while True:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            text = response.read().decode()
            if response.status != 200:
                raise RuntimeError(response.status, text)
            answers.append(text)
        except Exception as error:
            failures.append(f"{time.strftime('%X')} {path} {keeps_alive=}: {error!r:.200}")
            connection.close()
        if not keeps_alive:
            connection.close()
        time.sleep(0.1)


def await_route():
    """This machine may learn of a new Service's first endpoints a moment after the operator."""
    while True:
        try:
            return HTTPConnection(sys.argv[1], timeout=2).connect()
        except OSError:
            time.sleep(0.1)


await_route()
for way in ("/0", False), ("/0", True), ("/0.2", True), ("/2", False), ("/2", True):
    threading.Thread(target=send, args=way, daemon=True).start()
while True:
    said = {"answered": len(answers), "latest": answers[-30:], "failures": failures[:20]}
    print(json.dumps(said), flush=True)
    time.sleep(0.5)
