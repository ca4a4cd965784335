"""The dashboard in headless Chromium. With SCREENSHOTS set to a folder, each page is saved there at two widths."""

import copy
import os
import re
from pathlib import Path

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from seepage import JobRequest, Recorder
from tests.support.auditing import audit_with
from tests.support.diffusion import Memoriser, export_denoiser, pictures
from tests.support.endpoint import endpoint
from tests.support.processes import program
from tests.support.samples import mlp, train

HOSTILE = '"><img src=x onerror=alert(1)><script>alert(1)</script>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser, client):
    """Signed in by keyboard. Any console error, dialog or outside request fails the test."""
    page, faults = browser.new_page(base_url=client.url), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append("dialog"), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith((client.url, "data:")) or faults.append(request.url))
    page.goto("/")
    look(page, "sign-in")
    page.get_by_label("API key").focus()
    page.keyboard.type(client.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    page.faults = faults
    yield page
    page.close()
    assert faults == []


def look(page, name):
    for width in (390, 1200):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True, caret="initial")
    assert page.locator("img[src=x], main script").count() == 0


def press(page, role, name):
    """Reach it with the Tab key, as someone without a mouse does."""
    target = page.get_by_role(role, name=name).first
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"{name} cannot be reached")


def test_upload_submit_and_read_the_result(page, files):
    press(page, "link", "New audit")
    for name in ("train", "holdout"):
        page.get_by_label("Dataset name").fill(name)
        page.get_by_label("Data file").set_input_files(files.folder / f"{name}.npz")
        press(page, "button", "Register dataset")
        expect(page.get_by_text(f"Registered {name}:")).to_be_visible()
    page.get_by_label("Model name").fill("digits")
    page.get_by_label("Model file").set_input_files(files.pt2)
    press(page, "button", "Register model")
    expect(page.get_by_text("Registered digits:1")).to_be_visible()
    page.get_by_label("Members: what trained it").select_option("train")
    press(page, "button", "Show the plan")
    expect(page.get_by_text("Error: non_members: It is required")).to_be_visible()
    assert "422" in page.faults.pop()
    page.get_by_label("Non-members").select_option("holdout")
    press(page, "button", "Show the plan")
    expect(page.get_by_text("queries, and about")).to_be_visible()
    look(page, "new")
    press(page, "button", "Start audit")
    expect(page.get_by_role("heading", name="Fail: digits:1")).to_be_visible()
    expect(page.get_by_text(re.compile(r"identifies \d+ in 100 training records while wrongly"))).to_be_visible()
    for title in ("ROC curves", "Scores of", "Decay of confidence"):
        expect(page.get_by_role("img", name=title)).to_be_visible()
    look(page, "result")
    with page.expect_download() as download:
        press(page, "link", "Report")
    assert "Most exposed records" in Path(download.value.path()).read_text()
    press(page, "button", "Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    page.goto("/ui/models")
    expect(page.get_by_label("API key")).to_be_visible()


def test_progress_is_live_and_a_job_can_be_cancelled(page, client, files):
    files.register(client)
    with endpoint(files.logits, latency=0.2) as server:
        slow = {"url": f"{server.url}/v1/models/m:predict", "batch_size": 16, "concurrency": 1}
        model = client.register_model(name="slow", endpoint=slow, sample="holdout")
        job = client.submit(JobRequest(model=model.ref, members="train", non_members="holdout"))
        page.goto(f"/ui/jobs/{job.id}")
        bar = page.get_by_role("progressbar")
        expect(bar).not_to_have_attribute("value", bar.get_attribute("value"))
        look(page, "progress")
        page.goto("/ui/jobs")
        look(page, "running")
        press(page, "button", "Cancel")
        expect(page.get_by_role("cell", name="Cancelled")).to_be_visible()
    page.get_by_label("Status").select_option("running")
    press(page, "button", "Filter")
    expect(page.get_by_text("There is no such job")).to_be_visible()


def record_run(folder, x, y, clients):
    recorder, groups, start = Recorder(folder), np.array(clients)[np.arange(len(x)) % len(clients)], mlp()
    for number in (1, 2, 3):
        uploads = {
            name: train(copy.deepcopy(start), x[groups == name], y[groups == name], 20).state_dict() for name in clients
        }
        mean = {key: sum(upload[key] for upload in uploads.values()) / len(clients) for key in start.state_dict()}
        recorder.record(number, sent=start.state_dict(), uploads=uploads, aggregate=mean)
        start.load_state_dict(mean)
    return folder, groups


def test_each_family_has_its_picture_and_hostile_names_stay_text(page, client, files, tmp_path):
    files.register(client)
    second = client.register_model(files.updated_pt2, "classifier")
    new = np.load(files.folder / "new-records.npz")
    for name, rows in (("early", slice(100)), ("late", slice(100, None))):
        np.savez(tmp_path / "data.npz", x=new["x"][rows], y=new["y"][rows])
        client.register_dataset(tmp_path / "data.npz", name)
    run, groups = record_run(tmp_path / "run", files.x[:700], files.y[:700], ["north", "south"])
    for name, arrays in {
        "clients": {"x": files.x[:700], "y": files.y[:700], "group": groups},
        "odd": {"x": files.x[:700], "y": files.y[:700], "group": np.where(groups == "north", HOSTILE, "other")},
        "drawn": {"x": pictures(100, 1)},
        "unseen": {"x": pictures(100, 2)},
    }.items():
        np.savez(tmp_path / "data.npz", **arrays)
        client.register_dataset(tmp_path / "data.npz", name)
    last = client.register_model(run, "classifier", architecture="classifier:1")
    drawer = client.register_model(export_denoiser(Memoriser(pictures(100, 1), 0.1), tmp_path / "d.pt2"), "drawer")
    updates = [{"previous": "classifier:1", "added": "early"}, {"previous": second.ref, "added": "late"}]
    recipe, policy = (
        {"learning_rate": 0.01, "optimizer": "adam", "epochs": 5, "batch_size": 64},
        {"waivers": {"shift": HOSTILE}},
    )
    reports = {
        "Most exposed classes": audit_with(
            client, "classifier:1", {"lira": {"references": 2}}, "odd", recipe=recipe, policy=policy
        )[0],
        "The policy's limit": audit_with(client, second.ref, {"gradient-attribution": {}})[0],
        "Truly in": audit_with(client, last.ref, {"update-delta": {}}, None, updates=updates)[0],
        "AUC by client and round": audit_with(client, last.ref, {"federated-passive": {}}, "clients")[0],
        "These are training records": client.audit(drawer, "drawn", "unseen"),
    }
    for number, (words, report) in enumerate(reports.items()):
        page.goto(f"/ui/jobs/{report.job}")
        expect(page.get_by_text(words).first).to_be_visible()
        assert (HOSTILE in page.inner_text("main")) == (number == 0)
        look(page, f"family-{number}")
    assert page.locator(".images img").first.evaluate("image => image.naturalWidth") == 16
    assert "<img" in client.request("GET", f"/jobs/{report.job}/report?images=true").text

    hook = client.request("PUT", "/hooks/ci", json={"kind": "generic", "source": HOSTILE}).json()
    body = {"version": HOSTILE, "model": "absent:1"}
    httpx.post(hook["trigger_url"], json=body, headers={"Authorization": f"Bearer {hook['secret']}"}, trust_env=False)
    for path in ("jobs", "models", "datasets", "hooks", "events", f"jobs?model={HOSTILE}", f"events?action={HOSTILE}"):
        page.goto(f"/ui/{path}")
        look(page, path if path.isalpha() else "filtered")
    page.goto("/ui/models/classifier")
    expect(page.get_by_role("img", name="Leakage across versions")).to_be_visible()
    look(page, "model")
    press(page, "button", "Compare")
    expect(page.get_by_role("img", name="ROC curves")).to_have_count(2)
    look(page, "compare")


def test_forms_refuse_other_sites_and_a_session_ends_with_its_key(client):
    key = client.request("POST", "/keys", json={"name": "visitor", "role": "admin"}).json()

    def token(reply):
        return re.search(r'form-token" content="(.+?)"', reply.text)[1]

    with httpx.Client(base_url=client.url, trust_env=False, follow_redirects=True) as visitor:
        form = {"key": key["secret"], "next": "https://elsewhere.invalid/"}
        assert visitor.post("/ui/sign-in", data=form).status_code == 403
        home = visitor.post("/ui/sign-in", data=form | {"token": token(visitor.get("/ui/sign-in"))})
        assert (home.url.path, key["secret"] in home.text + str(visitor.cookies)) == ("/ui/jobs", False)
        ours = {"X-Form-Token": token(home)}
        attempts = ({}, {"X-Form-Token": "guess"}, ours | {"Sec-Fetch-Site": "same-site"}, ours)
        statuses = [visitor.put("/v1/policies/p", json={}, headers=headers).status_code for headers in attempts]
        assert statuses == [403, 403, 403, 200]
        assert "There is no job" in visitor.get("/ui/jobs/absent").text
        client.request("DELETE", f"/keys/{key['id']}")
        assert visitor.get("/ui/jobs").url.path == "/ui/sign-in"
