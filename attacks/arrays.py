"""Array aliases and the arithmetic on log-probabilities that attacks share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Stands for the log of a probability reported as exactly 0. It is below every other float64 probability.
LOG_ZERO = -750.0


def log_softmax(logits: Floats) -> Floats:
    """(records, classes) in float64, keeping the top class's distance from 1.

    The usual form adds 1 before taking the log, which rounds every logit gap above 37 to the same 0.
    """
    logits = np.asarray(logits, dtype=np.float64)
    top = np.arange(len(logits)), logits.argmax(axis=1)
    shifted = logits - logits[top][:, None]
    others = np.exp(shifted)
    others[top] = 0
    return shifted - np.log1p(np.einsum("ij->i", others))[:, None]


def binary_log_softmax(logit: Floats) -> Floats:
    """`log_softmax` of the logits [0, z], several times faster."""
    tail = np.log1p(np.exp(-np.abs(logit)))
    return np.column_stack([np.minimum(-logit, 0) - tail, np.minimum(logit, 0) - tail])


def centred_logits(log_probs: Floats) -> Floats:
    """Logits that sum to 0. A probability rounded to 0 is small, but no outlier hundreds of nats from the rest."""
    logits = np.maximum(log_probs, log_probs[log_probs > LOG_ZERO + 1].min() - 1)
    return logits - logits.mean(axis=1, keepdims=True)


def pick(values: Floats, classes: Ints) -> Floats:
    """From (records, classes), each record's value at its own entry of `classes`."""
    return values[np.arange(len(values)), classes]


def margin(logits: Floats, labels: Ints) -> Floats:
    """The log-odds of the true class: z_y - logsumexp(the other logits)."""
    others = np.array(logits, dtype=np.float64)
    others[np.arange(len(others)), labels] = -np.inf
    top = others.max(axis=1)
    return pick(logits, labels) - top - np.log(np.exp(others - top[:, None]).sum(axis=1))


def find_sorted(keys: Hashes, wanted: Hashes) -> Ints:
    """The position of each of `wanted` among the sorted `keys`, or -1."""
    nearest = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[nearest] == wanted, nearest, -1)


def scramble(hashes: Hashes, seed: int, purpose: int) -> Hashes:
    """A random number for each record that depends on the record and the seed, never on row order.

    `purpose` keeps the draws for different uses independent. The mixing is SplitMix64's.
    """
    z = hashes + np.uint64((seed * 256 + purpose + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
