"""Each family of diffusion model against diffusers' own schedulers and pipelines."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, EDMEulerScheduler, ScoreSdeVeScheduler
from torch import nn

from attacks.diffusion.errors import proximal_error, round_trip_error
from attacks.diffusion.sampling import ddim, ddpm
from seepage.errors import InputError
from tests.support.diffusion import (
    add_lora,
    as_images,
    drawing,
    export_denoiser,
    load,
    pixel_pipeline,
    stable_diffusion,
)

pytestmark = pytest.mark.usefixtures("no_gradients")
FAMILIES = {
    "noise": ({}, {}),
    "sample": ({"prediction_type": "sample"}, {}),
    "v": ({"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2"}, {}),
    "large variance": ({"variance_type": "fixed_large"}, {}),
    "learned variance": ({"variance_type": "learned_range"}, {"out_channels": 6}),
    "classes": ({}, {"num_class_embeds": 3}),
}


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def saved(pipeline, folder):
    pipeline.save_pretrained(folder / "model")
    return folder / "model"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_step_is_the_schedulers_own(family, tmp_path, monkeypatch):
    settings, network = FAMILIES[family]
    pipeline = pixel_pipeline(DDPMScheduler(**settings), **network)
    denoiser = load(saved(pipeline, tmp_path)).denoiser
    high, low = denoiser.schedule.sigmas[[400, 300]]
    x, fresh = torch.randn(2, 3, 8, 8), drawing(denoiser, 2).fresh()
    output = pipeline.unet(x, 400, torch.ones(2, dtype=torch.long) if family == "classes" else None).sample

    def ours(sampler, *eta):
        return sampler(drawing(denoiser, 2), x * math.hypot(1, high), [high, low], *eta) / math.hypot(1, low)

    theirs = DDIMScheduler.from_config(pipeline.scheduler.config)
    theirs.set_timesteps(10)
    for eta in (0.0, 1.0):
        expected = theirs.step(output[:, :3], 400, x, eta, use_clipped_model_output=True, variance_noise=fresh)
        assert torch.allclose(ours(ddim, eta), expected.prev_sample, atol=1e-4)
    monkeypatch.setattr("diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: fresh)
    pipeline.scheduler.set_timesteps(10)
    assert torch.allclose(ours(ddpm), pipeline.scheduler.step(output, 400, x).prev_sample, atol=1e-4)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_edm_steps_are_the_schedulers_own(prediction, tmp_path):
    pipeline = pixel_pipeline(scheduler := EDMEulerScheduler(prediction_type=prediction))
    denoiser = load(saved(pipeline, tmp_path)).denoiser
    denoiser = replace(denoiser, latents=True)  # The scheduler does not clip.
    scheduler.set_timesteps(5)
    x = start = 80 * torch.randn(2, 3, 8, 8)
    for time in scheduler.timesteps:
        x = scheduler.step(pipeline.unet(scheduler.scale_model_input(x, time), time).sample, time, x).prev_sample
    assert torch.allclose(ddim(drawing(denoiser, 2), start, denoiser.schedule.grid(5)), x, atol=1e-3)


@pytest.mark.parametrize("lora", [False, True])
def test_stable_diffusion_draws_what_its_pipeline_does(lora, tmp_path):
    pipeline = stable_diffusion(tmp_path)
    target = plain = load(saved(pipeline, tmp_path))
    if lora:
        target = load(add_lora(pipeline, tmp_path / "lora"), plain)
        assert target.without_adapter is plain.denoiser
    pipeline.scheduler = DDIMScheduler.from_config(
        pipeline.scheduler.config, timestep_spacing="trailing", clip_sample=False, set_alpha_to_one=True
    )
    latents, levels = torch.randn(2, 4, 8, 8), target.denoiser.schedule.grid(4)
    expected = pipeline(["a cat"] * 2, num_inference_steps=4, latents=latents, output_type="np").images

    def drawn(denoiser):
        own = drawing(replace(denoiser, guidance=7.5), 2, prompt="a cat")
        return as_images(denoiser.decoded(ddim(own, latents * math.hypot(1, levels[0]), levels)))

    assert drawn(target.denoiser) == pytest.approx(expected, abs=2e-3)
    assert np.allclose(drawn(plain.denoiser), expected, atol=2e-3) != lora


def test_pia_and_secmi_are_the_papers_formulas(tmp_path):
    pipeline = pixel_pipeline(DDPMScheduler())
    denoiser, x = load(saved(pipeline, tmp_path)).denoiser, torch.rand(2, 3, 8, 8) * 2 - 1
    a, b = pipeline.scheduler.alphas_cumprod.sqrt(), (1 - pipeline.scheduler.alphas_cumprod).sqrt()
    nothing = denoiser.condition(["", ""])

    def e(x, t):
        return pipeline.unet(x, t).sample

    def move(x, s, u):
        return a[u] * (x - b[s] * e(x, s)) / a[s] + b[u] * e(x, s)

    for normalised in (False, True):
        first = e(x, 0) * ((2 / math.pi) ** 0.5 / e(x, 0).abs().mean((1, 2, 3), keepdim=True) if normalised else 1)
        expected = (first - e(a[200] * x + b[200] * first, 200)).flatten(1).norm(4, dim=1)
        assert torch.allclose(
            proximal_error(denoiser, x, nothing, x, sigma=0.724, normalised=normalised), expected, 1e-3
        )
    z = x
    for t in range(0, 90, 10):
        z = move(z, t, t + 10)
    expected = (move(move(z, 90, 100), 100, 90) - z).square().sum((1, 2, 3))
    assert torch.allclose(round_trip_error(denoiser, x, nothing, x, sigma=0.342), expected, 2e-2)


class Stepped(nn.Module):
    def __init__(self, unet):
        super().__init__()
        self.unet = unet

    def forward(self, noisy, step, label):
        return self.unet(noisy, step, label).sample


def test_an_exported_network_is_the_same_denoiser(tmp_path):
    pipeline, whole = pixel_pipeline(DDPMScheduler(), num_class_embeds=2), torch.ones(2, dtype=torch.long)
    path = export_denoiser(Stepped(pipeline.unet), tmp_path / "model.pt2", whole, whole.clone())
    with pytest.raises(InputError, match="Declare its `betas`"):
        load(path)
    exported = load(path, denoiser={"betas": pipeline.scheduler.betas.tolist()}, classes=["a", "b"]).denoiser
    first, second = (
        drawing(denoiser, 3).clean(torch.ones(3, 3, 8, 8), denoiser.schedule.nearest(0.5))
        for denoiser in (exported, load(saved(pipeline, tmp_path)).denoiser)
    )
    assert torch.allclose(first, second, atol=1e-5)


def test_only_plain_weights_and_known_classes_are_read(tmp_path):
    pipeline = pixel_pipeline(DDPMScheduler())
    pipeline.save_pretrained(tmp_path / "pickled", safe_serialization=False)
    with pytest.raises(InputError, match="pickled ones can run code"):
        load(tmp_path / "pickled")
    index = saved(pipeline, tmp_path) / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"unet": ["subprocess", "Popen"]}))
    with pytest.raises(InputError, match="made of 'Popen'"):
        load(index.parent)
    pixel_pipeline(ScoreSdeVeScheduler()).save_pretrained(tmp_path / "other")
    with pytest.raises(InputError, match="not one of DDPM or EDM"):
        load(tmp_path / "other")
