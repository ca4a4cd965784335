import numpy as np
import pytest
import torch
from PIL import Image
from scipy import special, stats
from sklearn.kernel_ridge import KernelRidge

from attacks.arrays import log_softmax, margin
from attacks.catalogue import catalogue
from attacks.evidence import Evidence
from attacks.kernel import Scaler, regress
from attacks.methods.res_mia import Erosion, ResMiaOptions
from attacks.selection import select
from attacks.situation import Situation
from seepage.schemas.jobs import AttackChoice
from tests.support.in_memory import ArraySignals, audit, record_set
from tests.support.samples import digits, log_likelihood, mlp, train

X, Y = digits()
SETS = [record_set("member", X[:800], Y[:800]), record_set("non_member", X[800:], Y[800:])]


@pytest.fixture(scope="module")
def leaky():
    return train(mlp(), X[:800], Y[:800])


def probabilities(model, x):
    return special.softmax(model(torch.as_tensor(x)).detach().double().numpy(), axis=1)


def test_simple_scores_equal_their_definitions(leaky):
    _, scores, _ = audit(leaky, SETS, ["loss", "confidence", "entropy", "gap"])
    p = probabilities(leaky, X)
    assert scores["loss"] == pytest.approx(log_likelihood(leaky, X, Y), abs=1e-4)
    assert scores["confidence"] == pytest.approx(np.log(p.max(axis=1)), abs=1e-4)
    assert scores["entropy"] == pytest.approx(-stats.entropy(p, axis=1), abs=1e-4)
    assert (scores["gap"] == (p.argmax(axis=1) == Y)).all()


def test_large_logit_gaps_stay_apart():
    gaps = np.array([20.0, 30, 60, 200])
    assert (np.diff(log_softmax(np.c_[gaps, np.zeros(4)])[:, 0]) > 0).all()
    assert margin(log_softmax(np.c_[gaps, np.zeros(4)]), np.zeros(4, int)) == pytest.approx(gaps)


def test_quantile_finds_far_more_than_loss_at_a_low_false_positive_rate(leaky):
    results = audit(leaky, SETS, ["loss", "quantile"])[0].results
    assert results["quantile"].tpr_at_1pct_fpr.value > 3 * results["loss"].tpr_at_1pct_fpr.value


def test_regression_equals_refitting_without_the_records_own_subject():
    random = np.random.default_rng(0)
    x, targets, subjects = random.normal(size=(60, 5)), random.normal(size=(60, 2)), np.arange(60, dtype=np.uint64) // 2
    sets = [
        record_set(role, x[rows], [0] * 30, subjects=subjects[rows])[0]
        for role, rows in (("member", slice(30)), ("non_member", slice(30, 60)))
    ]
    pool = select(sets, limit=100, seed=0).pool
    evidence = Evidence(pool, np.arange(60), ArraySignals([], x), 0, 0)
    anchors = pool.anchors(~pool.member, 100, 0)
    found = regress(evidence, anchors, targets[anchors], ridge=0.3)

    features = torch.as_tensor(evidence.features(np.arange(60)))
    z = Scaler.fit(features[anchors])(features).double().numpy()
    kernel = np.exp(-0.5 * ((z[:, None] - z) ** 2).sum(-1)) + z @ z.T
    centre = targets[anchors].mean(axis=0)
    for record in range(60):
        others = anchors[subjects[anchors] != subjects[record]]
        oracle = KernelRidge(alpha=0.3, kernel="precomputed").fit(
            kernel[np.ix_(others, others)], targets[others] - centre
        )
        assert found[record] == pytest.approx(oracle.predict(kernel[[record]][:, others])[0] + centre, abs=1e-4)


def test_update_scores_equal_the_papers_formulas_for_each_records_own_update():
    versions = [train(mlp(), X[:500], Y[:500], 100)]
    for rows in (slice(500, 600), slice(600, 800)):
        model = mlp()
        model.load_state_dict(versions[-1].state_dict())
        versions.append(train(model, X[rows], Y[rows], 30, 0.003))
    sets = [record_set("added", X[500:600], Y[500:600]), record_set("added", X[600:800], Y[600:800]), SETS[1]]
    findings, scores, pool = audit(versions, sets, ["update-diff", "update-ratio"])

    losses = -np.array([log_likelihood(model, X[500:], Y[500:]) for model in versions])
    before, after = (losses[pool.update + step, np.arange(len(pool))] for step in (0, 1))
    assert scores["update-diff"] == pytest.approx(before - after, abs=1e-4)
    assert scores["update-ratio"] == pytest.approx(-(after + 0.0005) / (before + 0.0005), rel=1e-3)
    assert pool.update[~pool.member].mean() == pytest.approx(2 / 3, abs=0.05)
    assert [part.name for part in findings.results["update-diff"].breakdown if part.by == "update"] == ["1", "2"]
    assert findings.verdict == "fail"


@pytest.mark.parametrize(
    ("size", "factor", "steps"),
    [((32, 32), 2, 5), ((28, 28), 2, 5), ((16, 200), 2, 4), ((27, 27), 3, 3), ((1, 9), 2, 1)],
)
def test_default_steps_take_the_shorter_side_to_one_pixel(size, factor, steps):
    assert ResMiaOptions(factor=factor).resolve(Situation("scores", frozenset(), size)).steps == steps


@pytest.mark.parametrize("size", [(8, 8), (7, 13)])
@pytest.mark.parametrize("block", [2, 3, 16])
def test_nearest_erosion_replaces_each_block_by_its_mean(size, block):
    images = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))
    expected = images.clone()
    for top in range(0, size[0], block):
        for left in range(0, size[1], block):
            tile = expected[..., top : top + block, left : left + block]
            tile[:] = tile.mean((2, 3), keepdim=True)
    assert Erosion(block, "nearest")(images) == pytest.approx(expected, abs=1e-6)


def test_bilinear_erosion_equals_pillows():
    image = np.random.default_rng(0).random((16, 16), dtype=np.float32)
    expected = Image.fromarray(image).reduce(4).resize((16, 16), Image.Resampling.BILINEAR)
    assert Erosion(4, "bilinear")(torch.tensor(image)[None, None])[0, 0].numpy() == pytest.approx(
        np.asarray(expected), abs=1e-5
    )


def test_res_mia_score_curves_and_breakdown_by_client(leaky):
    clients = np.array([f"client-{row % 4}" for row in range(800)], dtype=object)
    sets = [record_set("member", X[:800], Y[:800], groups=clients), SETS[1]]
    choice = AttackChoice(name="res-mia", options={"steps": 2, "curve_records": 1000})
    findings, scores, _ = audit(leaky, sets, [choice])

    eroded = X.reshape(-1, 1, 2, 4, 2, 4).mean(axis=(3, 5)).repeat(4, axis=2).repeat(4, axis=3)
    start = probabilities(leaky, X)
    end = probabilities(leaky, eroded)[np.arange(len(X)), start.argmax(axis=1)]
    assert scores["res-mia"] == pytest.approx((start.max(axis=1) - end) / 2, abs=1e-4)
    result = findings.results["res-mia"]
    assert result.details["decay"]["members"][::2] == pytest.approx(
        [start.max(axis=1)[:800].mean(), end[:800].mean()], abs=1e-4
    )
    assert [(part.name, part.members) for part in result.breakdown if part.by == "group"] == [
        (f"client-{n}", 200) for n in range(4)
    ]


def test_scores_do_not_depend_on_the_order_of_rows(leaky):
    backwards = [record_set(records.role, x[::-1].copy(), records.labels[::-1]) for records, x in SETS]
    one, other = (audit(leaky, sets)[0].results for sets in (SETS, backwards))
    offered = {"true-labels", "features", "images", "other-attacks"}
    assert set(one) == {
        name for name, attack in catalogue().items() if attack.needs <= offered and not attack.on_request
    }
    for name in one:
        assert one[name].auc.value == pytest.approx(other[name].auc.value, abs=1e-4)
