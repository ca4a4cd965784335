"""Run the science on bare arrays."""

import copy
import os
from dataclasses import replace

import numpy as np
import torch

from attacks.arrays import log_softmax
from attacks.audit import run_audit
from attacks.brief import Brief
from attacks.corpus import Corpus
from attacks.evidence import SUMMARY_COLUMNS
from attacks.network import Network
from attacks.planning import choose_attacks
from attacks.references.learning import NetworkLearner
from attacks.selection import RecordSet, select
from attacks.situation import Situation
from models_registry.data.records import hash_each
from seepage.schemas.jobs import AttackChoice
from seepage.schemas.policies import Policy

DEVICE = os.environ.get("TESTED_DEVICE", "cpu")
OFFERS = {"references": ["references"], "base": [], "run": ["rounds", "uploads"], "recipe": ["federation"]}


class ArraySignals:
    """Each version is a function from a batch of `x` to logits."""

    def __init__(self, versions, x, labels=None, references=None, base=None, run=None, recipe=None):
        self.labels, self.references, self.run = labels, lambda: references, lambda: run
        self.base = lambda: base and as_network(base)
        self.learner = lambda: NetworkLearner(self.network(-1), self.corpus(), recipe)
        self.versions, self.x, self.input_size, self.device = versions, x, x[0].size, DEVICE

    def corpus(self):
        return as_corpus(self.x, self.labels)

    def remembered(self, what, compute):
        return compute()

    def network(self, version):
        return as_network(self.versions[version])

    def log_probs(self, version, positions, views=(None,)):
        batch = torch.as_tensor(self.x[positions])
        with torch.no_grad():
            return [log_softmax(np.asarray(self.versions[version](view(batch) if view else batch))) for view in views]

    def features(self, positions):
        flat = self.x[positions].reshape(len(positions), -1).astype(np.float32)
        return np.pad(flat, ((0, 0), (SUMMARY_COLUMNS, 0)))


def as_corpus(x, labels):
    return Corpus(*(torch.as_tensor(part, device=DEVICE) for part in (x, labels)), lambda batch, view: view(batch))


def as_network(module):
    module = copy.deepcopy(module).to(DEVICE)

    def forward(inputs, tensors, mode):
        return torch.func.functional_call(module.train(mode == "train"), dict(tensors), (inputs,))

    parameters = {name: weight.detach() for name, weight in module.named_parameters()}
    return Network(parameters, dict(module.named_buffers()), forward)


def record_set(role, x, y, **more):
    return RecordSet(role, role, hash_each(row.tobytes() for row in x), np.asarray(y), **more), x


def audit(versions, sets, attacks=(), policy=None, limit=50_000, seed=0, aids=None, **brief):
    """`sets` come from `record_set`, with the non-members last."""
    versions = versions if isinstance(versions, list) else [versions]
    selection = select([records for records, _ in sets], limit=limit, seed=seed)
    aids = aids or {}
    if "run" in aids:
        selection = replace(selection, pool=selection.pool.with_drawn_groups(seed))
    pool = selection.pool
    x = np.concatenate([x[pool.row[pool.source == index]] for index, (_, x) in enumerate(sets)])
    has = {"true-labels", "features", *(["images"] if x.ndim == 4 else []), *(["updates"] if versions[1:] else [])}
    weights = all(isinstance(version, torch.nn.Module) for version in versions)
    has |= {*(["chain"] if versions[2:] else []), *(["all-weights"] if weights else [])}
    has |= {need for aid in aids for need in OFFERS[aid]}
    named, rounds = (
        len(aids["references"].inside) if "references" in aids else 0,
        list(aids["run"].aggregates if "run" in aids else ()),
    )
    wanted = [AttackChoice(name=item) if isinstance(item, str) else item for item in attacks]
    chosen, _ = choose_attacks(
        wanted,
        Situation(
            "weights" if weights else "scores",
            frozenset(has),
            x.shape[-2:],
            named_references=named,
            coverage=min(limit / len(sets[0][1]), 1),
            rounds=rounds,
        ),
        policy or Policy(),
    )
    names = [f"v{number}" for number in range(len(versions))]
    classes = [str(label) for label in range(pool.label.max() + 1)]
    outcome = run_audit(
        selection,
        ArraySignals(versions, x, pool.label, **aids),
        Brief(chosen, classes, names, policy or Policy(), seed, **brief),
    )
    return outcome.findings, outcome.scores, pool
