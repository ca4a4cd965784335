import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from seepage import export_model
from store import keys
from tests.support.deployments import composed, serving
from tests.support.samples import digits, log_likelihood, mlp, train, unique


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("embedded"), OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive") as deployment:
        yield deployment


@pytest.fixture(scope="session")
def distributed(tmp_path_factory):
    with composed(tmp_path_factory.mktemp("distributed")) as deployment:
        yield deployment


@pytest.fixture(params=["embedded", "distributed"])
def deployment(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def new_project():
    """Makes an admin's client in a project of its own."""

    def make(deployment):
        store = deployment.store()
        with store.write() as session:
            key = keys.create_key(session, keys.acting_in(session, unique("project"), "tests"), "tester", "admin")
        store.close()
        return deployment.client(key.secret)

    return make


@pytest.fixture
def client(embedded, new_project):
    with new_project(embedded) as client:
        yield client


@pytest.fixture
def either(deployment, new_project):
    with new_project(deployment) as client:
        yield client


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A leaky model and its update, with their data."""
    folder, (x, y) = tmp_path_factory.mktemp("files"), digits()
    for name, rows in {"train": slice(700), "holdout": slice(700, 1600), "new-records": slice(1600, None)}.items():
        np.savez(folder / f"{name}.npz", x=x[rows], y=y[rows], id=np.arange(len(x))[rows])
    model = train(mlp(), x[:700], y[:700])
    updated = train(copy.deepcopy(model), x[1600:], y[1600:], 40, 0.003)

    def register(client):
        for name in ("train", "holdout", "new-records"):
            client.register_dataset(folder / f"{name}.npz", name)
        return client.register_model(folder / "model.pt2", "classifier")

    return SimpleNamespace(
        folder=folder,
        x=x[:1600],
        y=y[:1600],
        model=model,
        updated=updated,
        pt2=export_model(model, folder / "model.pt2", x),
        updated_pt2=export_model(updated, folder / "updated.pt2", x),
        logits=lambda batch, model=model: model(torch.tensor(batch)).detach().numpy(),
        loss=log_likelihood(model, x[:1600], y[:1600]),
        register=register,
    )
