"""Three Flower clients train a NumPy MLP under FedAvg, and the recorder watches. It runs in Flower's environment.

`grpc PORT` is a server with its clients as processes. `messages` is the Message API, on a grid within one process.
"""

import subprocess
import sys
from contextlib import ExitStack

import flwr
import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from seepage import Recorder

CLIENTS, ROUNDS = ("north", "south", "east"), 7
START, DATA = dict(np.load("start.npz")), np.load("members.npz")


def local_training(weights, client):
    own = DATA["group"] == client
    x, y = DATA["x"][own].reshape(own.sum(), -1), np.eye(10, dtype="float32")[DATA["y"][own]]
    for _ in range(20):
        hidden = np.maximum(x @ weights[0].T + weights[1], 0)
        odds = np.exp(hidden @ weights[2].T + weights[3])
        error = (odds / odds.sum(1, keepdims=True) - y) / len(x)
        back = (error @ weights[2]) * (hidden > 0)
        slopes = back.T @ x, back.sum(0), error.T @ hidden, error.sum(0)
        weights = [weight - 0.2 * slope for weight, slope in zip(weights, slopes, strict=True)]
    return weights, len(x)


class OlderClient(flwr.client.NumPyClient):
    def fit(self, parameters, config):
        return *local_training(parameters, sys.argv[3]), {"client": sys.argv[3]}


def over_grpc(port):
    everyone = {"min_fit_clients": len(CLIENTS), "min_available_clients": len(CLIENTS), "fraction_evaluate": 0}
    strategy = flwr.server.strategy.FedAvg(
        initial_parameters=flwr.common.ndarrays_to_parameters(START.values()), **everyone
    )
    with ExitStack() as stack:
        for client in CLIENTS:
            stack.callback(subprocess.Popen([sys.executable, __file__, "client", port, client]).kill)
        flwr.server.start_server(
            server_address=f"127.0.0.1:{port}",
            config=flwr.server.ServerConfig(ROUNDS),
            strategy=Recorder("run", every=2, names=START).wrap(strategy),
        )


app = ClientApp()


def record_of(weights):
    return ArrayRecord({name: Array(weight) for name, weight in zip(START, weights, strict=True)})


@app.train()
def train(message, context):
    weights, count = local_training(message.content["arrays"].to_numpy_ndarrays(), CLIENTS[context.node_id - 10])
    content = {"arrays": record_of(weights), "metrics": MetricRecord({"num-examples": count})}
    return Message(RecordDict(content), reply_to=message)


class LocalGrid:
    def get_node_ids(self):
        return range(10, 10 + len(CLIENTS))

    def send_and_receive(self, messages, timeout=None):
        return (app(sent, Context(1, sent.metadata.dst_node_id, {}, RecordDict(), {})) for sent in messages)


def by_messages():
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    recorded = Recorder("run", every=2).wrap(
        FedAvg(fraction_evaluate=0), lambda reply: CLIENTS[reply.metadata.src_node_id - 10]
    )
    recorded.start(LocalGrid(), record_of(START.values()), ROUNDS)


if sys.argv[1] == "client":
    flwr.client.start_client(
        server_address=f"127.0.0.1:{sys.argv[2]}", client=OlderClient().to_client(), max_retries=None
    )
elif sys.argv[1] == "grpc":
    over_grpc(sys.argv[2])
else:
    by_messages()
