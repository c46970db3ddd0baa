"""Serve: FastAPI in front of two replicas of a batched model, and eight clients over HTTP."""

import socket
from concurrent.futures import ThreadPoolExecutor

import ray
import requests
from fastapi import FastAPI
from ray import serve
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

CLIENTS = 8


@serve.deployment(num_replicas=2, max_ongoing_requests=CLIENTS)
class Classifier:
    def __init__(self, model):
        self.model = model

    @serve.batch(max_batch_size=CLIENTS, batch_wait_timeout_s=0.002)
    async def __call__(self, images):
        return self.model.predict(images).tolist()


def routes():
    api = FastAPI()

    @api.post("/digit")
    async def digit(pixels: list[float]):
        classifier = serve.get_replica_context().servable_object.classifier
        return {"digit": await classifier.remote(pixels)}

    return api


@serve.deployment(max_ongoing_requests=CLIENTS)
@serve.ingress(routes)
class Api:
    def __init__(self, classifier):
        self.classifier = classifier


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def main():
    ray.init("local", num_cpus=4, include_dashboard=False)
    images, digits = load_digits(return_X_y=True)
    images /= 16
    model, port = LogisticRegression(max_iter=500).fit(images, digits), free_port()
    serve.start(http_options={"port": port})
    serve.run(Api.bind(Classifier.bind(model)))

    def client(number):
        with requests.Session() as session:
            url, mine = f"http://127.0.0.1:{port}/digit", images[number::CLIENTS].tolist()
            return [session.post(url, json=each, timeout=60).json()["digit"] for each in mine]

    with ThreadPoolExecutor(CLIENTS) as pool:
        for number, answers in enumerate(pool.map(client, range(CLIENTS))):
            assert answers == model.predict(images[number::CLIENTS]).tolist()
    serve.shutdown()


if __name__ == "__main__":
    main()
