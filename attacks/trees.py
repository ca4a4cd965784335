"""Boosted trees that tell members from non-members, cross-fitted so that no record's unit teaches its own score."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from attacks.arrays import Floats
from attacks.pool import Pool


def cross_fitted_trees(columns: Floats, pool: Pool, seed: int, *, folds: int, bins: int) -> Floats:
    """From (records, columns) to the log-odds of membership, as if the two sides were equally many."""
    fold, scores, order = pool.folds(seed, folds), np.zeros(len(pool)), np.argsort(pool.fingerprint, kind="stable")
    for graded in (fold == number for number in np.unique(fold)):
        known = order[(~graded & pool.core)[order]]
        member, seen = pool.member[known], ~np.isnan(columns[known]).all(axis=0)
        if 0 < member.sum() < len(member):
            learner = HistGradientBoostingClassifier(
                max_iter=30, learning_rate=0.2, max_depth=3, max_bins=bins, early_stopping=False, random_state=0
            )
            learner.fit(columns[known][:, seen], member)
            prior = np.log(member.sum() / (~member).sum())
            scores[graded] = learner.decision_function(columns[graded][:, seen]) - prior
    # Rounding makes ties of differences that are only floating-point noise.
    return scores.round(9)
