"""Ray Serve: a search over a folder, behind FastAPI, with a model that takes requests in batches.

examples/libraries/run serve docs                                # serves until Ctrl-C
examples/libraries/run serve docs "Who can read the traffic?"    # asks once, over HTTP
"""

import argparse
import asyncio
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import requests
from fastapi import FastAPI
from passages import MODEL, Encoder, read_folder
from ray import serve

api = FastAPI()


@serve.deployment(max_ongoing_requests=64)
class Model:
    def __init__(self, name):
        self.encoder = Encoder(name)

    @serve.batch(max_batch_size=32)
    async def __call__(self, texts):
        return list(await asyncio.to_thread(self.encoder.arrays, texts))


@serve.deployment(ray_actor_options={"num_cpus": 0})
@serve.ingress(api)
class Search:
    async def __init__(self, paragraphs, model):
        self.paragraphs, self.model = paragraphs, model
        self.vectors = np.array(await asyncio.gather(*(model.remote(t) for _, t in paragraphs)))

    @api.get("/search")
    async def search(self, question: str, count: int = 3):
        likeness = self.vectors @ await self.model.remote(question)
        closest = [self.paragraphs[index] for index in np.argsort(-likeness)[:count]]
        return [{"file": file, "text": text} for file, text in closest]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()

    application = Search.bind(read_folder(options.folder), Model.bind(options.model))
    serve.start(http_options={"port": options.port})
    serve.run(application)
    url = f"http://127.0.0.1:{options.port}/search"
    if options.question:
        answer = requests.get(url, {"question": options.question}, timeout=60)
        answer.raise_for_status()
        for found in answer.json():
            print(f"Found {found['file']}: {found['text'][:100]}")
    else:
        print(f"Try {url}?question=what+is+an+actor", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()
    serve.shutdown()


if __name__ == "__main__":
    main()
