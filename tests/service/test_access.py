"""Every route of the application, tried without a key, with too low a role, and from another project."""

import os
import re
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.routing import iter_route_contexts

from api.app import create_app
from store.keys import authenticate
from tests.support.auditing import audit
from tests.support.deployments import serving
from tests.support.diffusion import Memoriser, export_denoiser, pictures
from tests.support.processes import SEEPAGE

PUBLIC = {
    *(f"GET {path}" for path in ("/", "/ui", "/ui/sign-in", "/healthz", "/readyz", "/metrics")),
    *(f"GET {path}" for path in ("/docs", "/docs/oauth2-redirect", "/openapi.json", "/static")),
}
# These take a hook's secret, or the sign-in form's token, in place of a key.
OWN_SECRET = {"POST /v1/hooks/{id}/trigger", "POST /ui/sign-in"}
ROLES = ("read", "submit", "admin")
ROUTES = sorted(
    f"{method} {route.path}"
    for route in iter_route_contexts(create_app(None).routes)
    for method in route.methods or ["GET"]
    if method != "HEAD"
)


def least_role(route):
    """The rule of the manual, written apart from the routes."""
    method, path = route.split()
    if method in ("PUT", "DELETE") or path.startswith(("/v1/keys", "/v1/callbacks")):
        return "admin"
    sensitive = path.endswith(("/extracted", "/ui/new"))
    return "submit" if sensitive or (method == "POST" and path != "/ui/sign-out") else "read"


def furnish(client, folder):
    """One of everything, all named `xyzzy`. Returns each path parameter by resource."""
    np.savez(folder / "own.npz", x=pictures(20, 1))
    client.register_dataset(folder / "own.npz", "xyzzy")
    client.register_model(export_denoiser(Memoriser(pictures(20, 1)), folder / "own.pt2"), "xyzzy")
    job = client.audit("xyzzy", "xyzzy", attacks=[{"name": "settle", "options": {"candidates": 4}}]).job
    client.request("PUT", "/policies/xyzzy", json={})
    hook = client.request("PUT", "/hooks/xyzzy", json={"kind": "generic"}).json()["trigger_url"].split("/")[-2]
    key = client.request("POST", "/keys", json={"name": "xyzzy", "role": "read"}).json()["id"]
    return {"jobs": job, "hooks": hook, "keys": key}


def call(url, route, ids, key=None):
    method, path = route.split()
    filled = path.format(name="xyzzy", number=1, id=ids.get([*path.split("/"), ""][2]))
    query = {"first": ids["jobs"], "second": ids["jobs"]} if path == "/ui/compare" else {}
    body = {"model": "xyzzy", "members": "xyzzy"} if method == "POST" else None
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.request(method, url + filled, params=query, json=body, headers=headers, trust_env=False)


def test_no_route_answers_without_a_key_above_its_role_or_across_projects(deployment, either, new_project, tmp_path):
    ids, url, stranger = furnish(either, tmp_path), deployment.url, new_project(deployment).key
    either.request("PUT", "/callbacks/xyzzy", json={"url": f"{url}/healthz", "model": "none"})
    keys = {role: either.request("POST", "/keys", json={"name": role, "role": role}).json()["secret"] for role in ROLES}
    assert len(ROUTES) > 60
    assert set(ROUTES) >= PUBLIC | OWN_SECRET
    before = list(either.items("/events"))
    for route in sorted(set(ROUTES) - PUBLIC):
        for key in (None, "seepage_guess", *([keys["admin"]] if route in OWN_SECRET else [])):
            reply = call(url, route, ids, key)
            sent_to_sign_in = reply.headers.get("location", "").startswith("/ui/sign-in")
            assert reply.status_code == (403 if "sign-in" in route else 401) or sent_to_sign_in, route
        if route in OWN_SECRET:
            continue
        for role in ROLES[: ROLES.index(least_role(route))]:
            assert call(url, route, ids, keys[role]).status_code == 403, route
        if route.startswith("GET"):
            assert call(url, route, ids, keys[least_role(route)]).status_code == 200, route
        reply = call(url, route, ids, stranger)
        if ("{" in route and not route.startswith(("PUT", "POST /v1/models"))) or "compare" in route:
            assert reply.status_code == 404, route
        elif reply.is_success:
            assert not re.search("|".join(["xyzzy", *ids.values()]), reply.text), route
    assert list(either.items("/events")) == before


def test_caches_and_hashes_say_nothing_across_projects(embedded, client, new_project, files):
    known = files.register(client)
    audit(client, known, "train", "holdout")
    stranger, sent = new_project(embedded), []
    replies = [stranger.http.post("/models/m/versions", json={"sha256": digest}) for digest in (known.sha256, "0" * 64)]
    assert [(reply.status_code, reply.text) for reply in replies] == [(422, replies[1].text)] * 2
    stranger.register_model(files.pt2, "m", on_upload=lambda *at: sent.append(at))
    assert sent
    files.register(stranger)
    # With the first project's cache spoilt, a job that read it would break.
    with embedded.store().read() as session:
        project = authenticate(session, client.key).project_id
    for path in embedded.data_dir.glob(f"blobs/{project}/*/*"):
        path.write_bytes(b"spoilt")
    assert audit(stranger, "m", "train", "holdout")[1]["loss"].to_numpy() == pytest.approx(files.loss, abs=1e-4)


def test_schemathesis_finds_no_server_error_and_no_departure_from_the_schema(distributed, new_project, tmp_path):
    """On an API of its own that may call no host. SCHEMATHESIS_EXAMPLES lengthens the run."""
    client = new_project(distributed)
    ids = furnish(client, tmp_path)
    known = {"name": "xyzzy", "number": 1, "id": ids["jobs"]}
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-method = "GET"\nparameters = { '
        + ", ".join(f'"path.{name}" = "{value}"' for name, value in known.items())
        + " }\n"
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    settings = distributed.settings | {"SEEPAGE_ALLOWED_HOSTS": "", "SEEPAGE_PORT": "", "SEEPAGE_HOST": "127.0.0.1"}
    with serving(tmp_path, key=client.key, **settings) as service:
        command = [Path(SEEPAGE).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", checks]
        command += ["--header", f"Authorization: Bearer {client.key}", "--seed", "0", "--no-color"]
        examples = os.environ.get("SCHEMATHESIS_EXAMPLES")
        command += ["--max-examples", examples or "5", "--phases", "examples,fuzzing" + ",coverage" * bool(examples)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:]
