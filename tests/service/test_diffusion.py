import io
import json
import signal
import zipfile

import numpy as np
import pytest
from PIL import Image

from seepage import JobRequest
from seepage.connection import ServiceError
from tests.support.auditing import audit_with, finish
from tests.support.deployments import composed
from tests.support.diffusion import Memoriser, add_lora, export_denoiser, pictures, save_pictures, stable_diffusion
from tests.support.processes import eventually, seepage

MEMBERS, OTHERS = pictures(400, 1), pictures(400, 2)
EXTRACTIONS = ("generate-filter", "mge", "settle")
QUICK = {
    "generate-filter": {"candidates": 3, "steps": 3, "sampler": "ddpm"},
    "mge": {"candidates": 2, "steps": 3, "views": 1, "guide_from": 0.4},
    "settle": {"candidates": 3, "rounds": 1},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    save_pictures(folder / "train", MEMBERS)
    save_pictures(folder / "holdout", OTHERS)
    export_denoiser(Memoriser(MEMBERS), folder / "leaky.pt2")
    export_denoiser(Memoriser(pictures(400, 3), blur=0.1), folder / "innocent.pt2")
    return folder


def register(client, folder, model="leaky.pt2"):
    for name in ("train", "holdout"):
        client.register_dataset(folder / name, name)
    return client.register_model(folder / model, "drawer").ref


def test_the_command_shows_each_extracted_image_beside_its_source(folder, tmp_path):
    data = ["--members", "train", "--non-members", "holdout"]
    done = seepage("audit", "--model", "leaky.pt2", *data, "--out", tmp_path, cwd=folder, OMP_NUM_THREADS="2")
    assert done.returncode == 1, done.stderr
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    assert [results[name]["auc"]["value"] > 0.95 for name in ("denoising-loss", "pia", "secmi")] == [True] * 3
    assert [(results[name]["extracted"] > 10, results[name]["control_matches"]) for name in EXTRACTIONS] == [
        (True, 0)
    ] * 3
    assert (results["settle"]["candidates"], results["settle"]["denoiser_calls"]) == (1024, 11 * 1024)
    row = results["settle"]["images"][0]["row"]
    with zipfile.ZipFile(tmp_path / "extracted.zip") as archive:
        pair = np.asarray(Image.open(io.BytesIO(archive.read(f"settle/row-{row}.png"))))
    assert (pair[:, :8] == MEMBERS[row].transpose(1, 2, 0)).all()
    assert np.abs(pair[:, 8:].astype(int) - pair[:, :8]).max() <= 2
    assert "<img" not in (tmp_path / "report.html").read_text()


def test_a_model_of_other_images_passes_but_not_without_a_control(client, folder):
    model = register(client, folder, "innocent.pt2")
    policy = {"waivers": {"tpr-resolution": "few records"}}
    report, records = audit_with(client, model, {"pia": {}, "settle": {}}, policy=policy)
    assert report.verdict == "pass", report.reasons
    assert records["settle"].max() < -0.9
    assert audit_with(client, model, {"pia": {}}, policy=policy)[0].verdict == "inconclusive"
    alone = JobRequest(model=model, members="train", attacks=[{"name": "settle"}], policy=policy)
    assert not client.plan(alone).pass_reachable
    assert finish(client, client.submit(alone).id)[0].verdict == "inconclusive"


def test_images_have_the_datasets_permissions_and_go_with_it(client, embedded, folder):
    report, _ = audit_with(client, register(client, folder), {"settle": {"candidates": 8}})
    path, key = f"/jobs/{report.job}/extracted", client.request("POST", "/keys", json={"name": "r", "role": "read"})
    assert len(zipfile.ZipFile(io.BytesIO(client.request("GET", path).content)).namelist()) == 8
    with embedded.client(key.json()["secret"]) as reader, pytest.raises(ServiceError, match="submit role"):
        reader.request("GET", path)
    client.request("DELETE", "/datasets/train")
    with pytest.raises(ServiceError, match="was removed"):
        client.request("GET", path)


def test_cliques_show_copies_without_any_dataset(client, tmp_path):
    model = client.register_model(export_denoiser(Memoriser(MEMBERS[:3]), tmp_path / "few.pt2")).ref
    request = JobRequest(model=model, attacks=[{"name": "generate-filter", "options": {"candidates": 100}}])
    report, _ = finish(client, client.submit(request).id)
    assert (report.verdict, report.results["generate-filter"].extracted) == ("inconclusive", 3)


def test_arrays_are_read_as_pixels_or_doubted(client, folder, tmp_path):
    model = client.register_model(folder / "leaky.pt2").ref
    for name, change in {"last": lambda x: x.transpose(0, 2, 3, 1), "unit": lambda x: x / 255}.items():
        for side, images in {"in": MEMBERS, "out": OTHERS}.items():
            np.savez(tmp_path / "x.npz", x=change(images))
            client.register_dataset(tmp_path / "x.npz", f"{name}-{side}")
        attacks = [{"name": "settle", "options": {"candidates": 8}}]
        request = JobRequest(model=model, members=f"{name}-in", non_members=f"{name}-out", attacks=attacks)
        report, _ = finish(client, client.submit(request).id)
        assert ("preprocessing" in {reason.code for reason in report.reasons}) == (name == "unit")
        assert name == "unit" or report.results["settle"].extracted == 8


def test_a_tiny_stable_diffusion_and_its_lora_run_every_attack(client, tmp_path):
    pipeline = stable_diffusion(tmp_path)
    pipeline.save_pretrained(tmp_path / "base")
    for seed, name in enumerate(("train", "holdout")):
        captions = [f"a {name} {'x' * row}" for row in range(12)]
        client.register_dataset(save_pictures(tmp_path / name, pictures(12, seed, 16), captions), name)
    base = client.register_model(tmp_path / "base")
    tuned = client.register_model(add_lora(pipeline, tmp_path / "lora"), architecture=base.ref)
    attacks = QUICK | {"denoising-loss": {}, "pia": {"normalised": True}, "secmi": {"steps": 2}}
    for model, more in ((base, {"prompts": ["a cat"]}), (tuned, {})):
        report, _ = audit_with(client, model.ref, attacks, **more)
        assert report.results.keys() == attacks.keys(), report.not_tested
        assert report.results["pia"].details["against_base"] == (model is tuned)
        assert (report.results["settle"].base_matches is not None) == (model is tuned)
        assert report.verdict == "inconclusive"


def test_what_does_not_apply_is_refused_together(client, folder, files):
    model, classifier = register(client, folder), client.register_model(files.pt2).ref
    with pytest.raises(ServiceError) as refusal:
        client.plan(JobRequest(model=model, members="train", prompts=["a"], base=classifier, embedding=classifier))
    assert {fault.field for fault in refusal.value.problem.errors} == {"prompts", "base", "embedding"}
    with pytest.raises(ServiceError, match="for classifiers"):
        audit_with(client, model, {"loss": {}})


def test_a_budget_of_time_ends_the_drawing(client, folder):
    report, _ = audit_with(client, register(client, folder), {"settle": {"seconds": 0.5, "precision": "reduced"}})
    assert 0 < report.results["settle"].candidates < 2**20
    assert report.results["settle"].extracted > 50


def test_an_extraction_shows_its_finds_and_resumes_on_other_workers(folder, tmp_path):
    attacks = [{"name": "generate-filter", "options": {"candidates": 4096, "steps": 100}}]
    with composed(tmp_path, worker=False, SEEPAGE_LEASE_SECONDS="3", OMP_NUM_THREADS="1") as deployment:
        client = deployment.client()
        request = JobRequest(model=register(client, folder), members="train", non_members="holdout", attacks=attacks)
        with deployment.start_worker() as first:
            job = client.submit(request).id
            eventually(lambda: client.request("GET", f"/jobs/{job}").json()["progress"]["found"])
            first.send_signal(signal.SIGKILL)
        with deployment.start_worker(), deployment.start_worker():
            resumed = finish(client, job)[0].results["generate-filter"]
        assert client.wait(job).attempts == 2
    assert (resumed.candidates, resumed.denoiser_calls) == (4096, 409_600)
    assert resumed.extracted > 300


def test_an_encoder_matches_cropped_copies(tmp_path):
    from huggingface_hub import model_info
    from sklearn.datasets import load_sample_images

    random, photos = np.random.default_rng(0), load_sample_images().images
    corners = [(photo, top, left) for photo in photos for top in range(0, 360, 64) for left in range(0, 570, 64)]
    tiles = np.stack([photo[top : top + 64, left : left + 64] for photo, top, left in corners])
    tiles = random.permutation(tiles[np.argsort(-tiles.std(axis=(1, 2)).mean(1))[:80]])
    cropped = [np.asarray(Image.fromarray(tile[14:, :-14]).resize((64, 64))) for tile in tiles[:8]]
    export_denoiser(Memoriser(np.stack(cropped).transpose(0, 3, 1, 2)), tmp_path / "model.pt2", side=64)
    np.savez(tmp_path / "in.npz", x=tiles[:40])
    np.savez(tmp_path / "out.npz", x=tiles[40:])
    found = []
    for more in ([], ["--embedding", f"hf://facebook/dinov2-small@{model_info('facebook/dinov2-small').sha}"]):
        arguments = ["--members", "in.npz", "--non-members", "out.npz", "--attack", "settle:candidates=24,distance=0.9"]
        done = seepage("audit", "--model", "model.pt2", *arguments, *more, "--out", "out", cwd=tmp_path)
        assert done.returncode != 2, done.stderr
        found.append(json.loads((tmp_path / "out/report.json").read_text())["results"]["settle"])
    plain, embedded = (result["extracted"] - result["control_matches"] for result in found)
    assert embedded >= plain + 2
