"""The oracle is torch's own optimisers and schedules, on the owner's module."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from attacks.corpus import Corpus
from attacks.references.descent import train
from attacks.references.initial import untrained
from attacks.references.views import RandomNudges, query_views
from seepage.schemas.recipes import Augmentation, NetworkRecipe, Training
from tests.support.networks import Residual, exported_network, settled

RECORDS = 24


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    torch.manual_seed(0)
    corpus = Corpus(torch.randn(RECORDS, 3, 8, 8), torch.randint(5, (RECORDS,)), lambda batch, view: view(batch))
    module = settled(Residual(), corpus.inputs)
    return module, exported_network(module, corpus.inputs, tmp_path_factory.mktemp("net") / "m.pt2"), corpus


@pytest.mark.parametrize(
    ("recipe", "optimiser", "schedule"),
    [
        ({}, lambda weights: torch.optim.SGD(weights, 0.05), lambda optimiser: lr_scheduler.ConstantLR(optimiser, 1)),
        (
            {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01, "schedule": "cosine", "clip_norm": 0.3},
            lambda weights: torch.optim.SGD(weights, 0.05, 0.9, weight_decay=0.01, nesterov=True),
            lambda optimiser: lr_scheduler.CosineAnnealingLR(optimiser, 6),
        ),
        (
            {
                "optimizer": "Adam",
                "weight_decay": 0.1,
                "schedule": "step",
                "milestones": [2, 4],
                "label_smoothing": 0.1,
            },
            lambda weights: torch.optim.Adam(weights, 0.05, weight_decay=0.1),
            lambda optimiser: lr_scheduler.MultiStepLR(optimiser, [2, 4]),
        ),
        (
            {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "linear", "warmup_epochs": 2},
            lambda weights: torch.optim.AdamW(weights, 0.05, weight_decay=0.1),
            lambda optimiser: lr_scheduler.LambdaLR(optimiser, lambda step: min(step / 2, (6 - step) / 4)),
        ),
    ],
)
@pytest.mark.parametrize("stack", [1, 2])
def test_training_matches_torch_alone_and_in_a_stack(setting, recipe, optimiser, schedule, stack):
    module, network, corpus = setting
    training = Training(learning_rate=0.05, epochs=6, batch_size=RECORDS, **recipe)
    sets = [np.arange(12), np.arange(12, 24)][:stack]
    for rows, trained in zip(sets, train([network] * stack, corpus, sets, training, 0), strict=True):
        own = copy.deepcopy(module).train()
        steps = schedule(optimiser(own.parameters()))
        for _ in range(6):
            own.zero_grad()
            logits = own(corpus.inputs[rows])
            nn.functional.cross_entropy(
                logits, corpus.labels[rows], label_smoothing=training.label_smoothing
            ).backward()
            nn.utils.clip_grad_norm_(own.parameters(), training.clip_norm or np.inf)
            steps.optimizer.step()
            steps.step()
        # Adam magnifies the rounding in a bias that batch norm cancels, so the answers are compared in training mode.
        assert torch.allclose(trained(corpus.inputs, "train"), own(corpus.inputs), atol=2e-3)
        assert torch.allclose(trained.buffers["stem.1.running_var"], own.stem[1].running_var, atol=1e-3)
    assert torch.allclose(network(corpus.inputs), module(corpus.inputs), atol=1e-6)


def test_dp_sgd_clips_each_record_and_adds_the_stated_noise(setting):
    module, network, corpus = setting

    def step(noise):
        dp = {"noise_multiplier": noise, "max_grad_norm": 1.5}
        training = Training(learning_rate=1, epochs=1, batch_size=RECORDS, dp=dp)
        (trained,) = train([network], corpus, [np.arange(RECORDS)], training, 0)
        return torch.cat([(weight - trained.parameters[name]).flatten() for name, weight in module.named_parameters()])

    losses = nn.functional.cross_entropy(module(corpus.inputs), corpus.labels, reduction="none")
    each = [torch.autograd.grad(loss, list(module.parameters()), retain_graph=True) for loss in losses]
    rows = torch.stack([nn.utils.parameters_to_vector(gradient) for gradient in each])
    assert torch.allclose(step(0), (rows * (1.5 / rows.norm(dim=1, keepdim=True)).clamp(max=1)).mean(0), atol=1e-5)
    assert (step(2) - step(0)).std().item() == pytest.approx(2 * 1.5 / RECORDS, rel=0.1)


def test_an_untrained_network_keeps_nothing_of_the_trained_one(setting):
    _, network, corpus = setting
    fresh, again, other = (untrained(network, corpus.inputs, seed).tensors for seed in (1, 1, 2))
    assert (fresh["stem.1.running_mean"] == 0).all()
    assert (fresh["block.3.running_var"] == 1).all()
    assert fresh["block.0.weight"].std().item() == pytest.approx((3 * 24) ** -0.5, rel=0.15)
    assert fresh["head.bias"].abs().max() <= 0.5
    assert fresh["head.weight"].equal(again["head.weight"])
    assert not fresh["head.weight"].equal(other["head.weight"])


def test_dropout_is_on_in_training_and_follows_the_seed(tmp_path):
    corpus = Corpus(torch.randn(8, 4), torch.arange(8) % 2, None)
    network = exported_network(nn.Sequential(nn.Dropout(0.5), nn.Linear(4, 2)).eval(), corpus.inputs, tmp_path / "m")
    training = Training(learning_rate=1, epochs=1, batch_size=8)
    first, again, other = (
        train([network], corpus, [np.arange(8)], training, seed)[0](corpus.inputs) for seed in (0, 0, 1)
    )
    assert first.equal(again)
    assert not torch.allclose(first, other, atol=1e-3)


def test_queries_are_among_the_images_that_training_could_have_seen():
    augmentation, image = Augmentation(flip=True, shift=1), torch.arange(1.0, 19).view(1, 2, 3, 3)
    seen = RandomNudges(augmentation, torch.Generator().manual_seed(0))(image.expand(500, -1, -1, -1)).unique(dim=0)
    plain, *views = query_views(augmentation, 18)
    assert plain is None
    assert torch.cat([image, *(view(image) for view in views)]).unique(dim=0).equal(seen)


def test_an_update_inherits_what_it_leaves_out():
    first = {"learning_rate": 0.1, "momentum": 0.9, "epochs": 9, "batch_size": 4, "schedule": "step", "milestones": [3]}
    update = NetworkRecipe(**first, update={"strategy": "SGD_New", "epochs": 2, "schedule": "constant"}).update
    assert (update.strategy, update.epochs, update.momentum, update.milestones) == ("sgd-new", 2, 0.9, [])
