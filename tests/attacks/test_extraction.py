from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist

from attacks.catalogue import catalogue
from attacks.diffusion import matching
from attacks.diffusion.denoiser import Meter
from attacks.diffusion.guidance import Guide
from attacks.diffusion.haul import Haul, Search
from attacks.diffusion.matching import Gallery, find_cliques, pixel_space, to_pixels
from attacks.diffusion.sampling import ddim, survives_rounding
from attacks.grading.extraction import Extracted, exact_test, judge_extraction
from attacks.situation import Situation
from seepage.schemas.policies import Policy
from seepage.schemas.reports import ExtractionResult
from tests.support.diffusion import Memoriser, drawing, pictures
from tests.support.in_memory import DEVICE

MEMBERS, OTHERS = pictures(100, 1), pictures(100, 2)
BLURRED = Memoriser(MEMBERS, blur=0.3).denoiser(DEVICE)


def options(name, **given):
    return catalogue()[name].options(**given).resolve(Situation("weights", frozenset(), (8, 8)))


def gallery(images):
    return Gallery(pixel_space(images), np.arange(len(images)), DEVICE)


def haul(candidates, members=MEMBERS, others=OTHERS):
    own = [gallery(members)]
    sides = {"members": own, "compared": own, "control": [gallery(others)]}
    found = Haul(Search([pixel_space], sides, np.arange(len(members))), 0.9)
    found.add(0, candidates)
    return found


@pytest.mark.parametrize(
    "given", [{}, {"relative": False, "views": 4}, {"score": "secmi"}, {"score": "denoising-loss"}, {"estimate": 3}]
)
def test_the_guidance_gradient_agrees_with_finite_differences(given):
    settings = options("mge", threshold=0.1, temperature=2, **given)
    noisy, direction = torch.randn(2, 2, 3, 8, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(
        DEVICE
    )

    def log_f(at):
        guide = Guide(drawing(BLURRED, 2), settings)
        return guide.log_f(at, 1.0, guide.drawing.condition, *(part.double() for part in guide.draws()))[1]

    slope = Guide(drawing(BLURRED, 2), settings).clean_and_slope(noisy.float(), 1.0)[1]
    expected = (log_f(noisy + 1e-5 * direction) - log_f(noisy - 1e-5 * direction)) / 2e-5
    assert (slope * direction).sum((1, 2, 3)).cpu().numpy() == pytest.approx(expected.cpu().numpy(), rel=0.02)


def test_the_zeroth_order_estimate_points_along_the_gradient():
    noisy, settings = drawing(BLURRED, 2, seed=3).fresh(), {"threshold": 0.1, "temperature": 2, "views": 0}
    exact, rough = (
        Guide(drawing(BLURRED, 2), options("mge", directions=count, **settings)).clean_and_slope(noisy, 1.0)[1]
        for count in (0, 600)
    )
    assert torch.cosine_similarity(exact.flatten(1), rough.flatten(1)).min() > 0.75


def test_unguided_mge_is_ancestral_ddim_and_branches_share_their_start():
    plain, levels = drawing(BLURRED, 4), BLURRED.schedule.grid(25)
    expected = ddim(plain, plain.start(levels[0]), levels, eta=1)
    assert torch.equal(Guide(drawing(BLURRED, 4), options("mge", strength=0, branches=1)).sample(), expected)
    late = Guide(drawing(BLURRED, 5), options("mge", strength=0, branches=4, branch_at=0.2, by_noise=False)).sample()
    apart = (late - late[0]).flatten(1).norm(dim=1)
    assert 0 < apart[1:4].min() <= apart[1:4].max() < apart[4] / 4


@pytest.mark.parametrize("name", ["generate-filter", "mge", "settle"])
def test_a_candidate_does_not_depend_on_its_batch_or_on_running_out_of_memory(name):
    def cramped(noisy, sigma, condition):
        if len(noisy) > 3:
            raise torch.OutOfMemoryError
        return BLURRED.network(noisy, sigma, condition)

    given = options(name, **({"threshold": 0, "temperature": 1, "strength": 0.1} if name == "mge" else {}))
    run, small = catalogue()[name].run, replace(BLURRED, network=cramped, meter=Meter(64))
    assert torch.allclose(
        run(drawing(BLURRED, 8), given)[4:], run(drawing(small, 8).take(range(4, 8)), given), atol=1e-3
    )
    assert small.meter.batch <= 3


def test_settling_finds_images_that_plain_sampling_only_comes_near():
    found = {
        name: haul(to_pixels(catalogue()[name].run(drawing(BLURRED, 64), options(name)))).outcome(None)[0]
        for name in ("generate-filter", "settle")
    }
    assert found["settle"]["extracted"] > 1.5 * found["generate-filter"]["extracted"]
    assert found["settle"]["control_matches"] == 0


def test_reduced_precision_is_used_only_where_it_changes_little():
    def fragile(noisy, sigma, condition):
        return (noisy + 1000) @ torch.eye(8, device=DEVICE) - 1000

    assert survives_rounding(
        drawing(replace(BLURRED, network=lambda noisy, *_: noisy @ torch.eye(8, device=DEVICE) / 9), 1)
    )
    assert not survives_rounding(drawing(replace(BLURRED, network=fragile), 1))


def test_the_criterion_is_the_papers_however_the_set_is_streamed(monkeypatch):
    monkeypatch.setattr(matching, "BLOCK_VALUES", 192 * 7)
    distances = cdist(OTHERS.reshape(100, -1), MEMBERS.reshape(100, -1))
    ratios, nearest = gallery(MEMBERS).match(pixel_space(OTHERS))
    assert ratios == pytest.approx(distances.min(1) / (0.5 * np.sort(distances)[:, :50].mean(1)), rel=1e-4)
    assert (nearest == distances.argmin(1)).all()


def test_large_images_are_as_far_apart_as_their_worst_tile():
    images = np.zeros((2, 3, 128, 128), dtype=np.uint8)
    images[1, :, 32:64, 64:96] = 51
    assert gallery(images[:1]).nearest(pixel_space(images[1:]))[0] == pytest.approx(0.2, rel=1e-3)


def test_mirrored_copies_and_copies_of_a_much_repeated_image_are_found():
    jitter = np.random.default_rng(0).integers(-2, 3, (81, 3, 8, 8))
    repeated = (MEMBERS[0] + jitter).clip(0, 255).astype(np.uint8)
    found, images = haul(np.stack([MEMBERS[7][..., ::-1], repeated[80]]), np.r_[MEMBERS, repeated[:80]]).outcome(None)
    assert (found["extracted"], found["images"][0].row, len(images)) == (2, 7, 2)


def test_cliques_need_ten_nearly_equal_candidates():
    jitter = np.random.default_rng(0).integers(-5, 6, (84, 3, 8, 8))
    copies = (MEMBERS[np.repeat([0, 1, 2], [63, 12, 9])] + jitter).clip(0, 255).astype(np.uint8)
    assert [clique.size for clique in find_cliques(pixel_space(np.r_[copies, OTHERS]))] == [50, 12]


def test_the_exact_test_is_fishers():
    assert exact_test(9, 2, 100) == pytest.approx(stats.fisher_exact([[9, 91], [2, 98]], "greater").pvalue)


@pytest.mark.parametrize(
    ("candidates", "base", "codes"),
    [
        (pictures(50, 3), None, []),
        (MEMBERS[:1], None, ["leak"]),
        (np.r_[MEMBERS[:1], OTHERS[:1]], None, ["confounded"]),
        (np.r_[MEMBERS[:15], OTHERS[:1]], None, ["leak"]),
        (np.r_[MEMBERS[:3], OTHERS[:1]], None, ["unresolved"]),
        (MEMBERS[:15], MEMBERS[:15], ["confounded"]),
        (MEMBERS[:15], MEMBERS[:2], ["leak"]),
    ],
)
def test_the_verdict_weighs_matches_against_both_controls(candidates, base, codes):
    fields, _ = haul(candidates).outcome(None if base is None else haul(base))
    result = ExtractionResult(**fields, denoiser_calls=0, asr=0, efficiency=0, access="weights", options={}, seconds=0)
    extracted = [Extracted(catalogue()["settle"], result)]
    assert [reason.code for reason in judge_extraction(extracted, Policy(min_candidates=1))] == codes
    assert list(judge_extraction(extracted, Policy()))[-1].code == "required"
