"""Train a model in the service's own FedAvg simulator, and register the recorded run."""

import tempfile

import numpy as np
import torch

import seepage
from attacks.corpus import Corpus
from attacks.federated.simulation import Federation
from benchmarks.lab import Lab
from models_registry.loading import load_target
from models_registry.target import Loading
from seepage.schemas.models import ModelSpec
from seepage.schemas.recipes import Training


def simulated_run(lab: Lab, module: torch.nn.Module, clients: list[np.ndarray], recipe: dict) -> tuple[str, str]:
    """The run, and its members with each one's client as its group."""
    path = seepage.export_model(module, lab.folder / "start.pt2", lab.x)
    network = load_target(path, Loading(ModelSpec(), "cpu")).network("logits")
    federation = Federation(
        Corpus(torch.as_tensor(lab.x), torch.as_tensor(lab.y), None), clients, Training(**recipe), 1, 0
    )
    recorder = seepage.Recorder(tempfile.mkdtemp(dir=lab.folder))

    def record(number, sent, uploads, aggregate) -> None:
        by_client = {client: upload.tensors for client, upload in enumerate(uploads)}
        recorder.record(number, sent=sent.tensors, uploads=by_client, aggregate=aggregate.tensors)

    federation.run(network, range(1, federation.rounds + 1), record)
    run = lab.client.register_model(recorder.folder, architecture=lab.architecture(module)).ref
    return run, lab.records(np.concatenate(clients), group=np.repeat(np.arange(len(clients)), list(map(len, clients))))
