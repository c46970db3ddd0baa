"""Answers with its word and its pod, after as many seconds as the path says."""

import asyncio
import os

from ray import serve


@serve.deployment(graceful_shutdown_wait_loop_s=0.5)
class Speaker:
    def __init__(self, word):
        self.word = word

    async def __call__(self, request):
        await asyncio.sleep(float(request.url.path[1:]))
        return f"{self.word} {os.environ['POD_NAME']}"


def build(args):
    return Speaker.bind(args["word"])
