"""Every list and page with 100,000 jobs in Postgres, and the size of a million-record audit's report."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sqlalchemy import text

import seepage
from benchmarks.common import seconds
from store.tables import JobRow
from tests.support.deployments import Deployment, composed

JOBS, RECORDS, CLASSES = 100_000, 500_000, 20
# Copies of one real job, spread over 20 models of 50 versions.
CHANGED = {
    "public_id": "md5(n::text)",
    "idempotency_key": "NULL",
    "model_name": "'model-' || n % 20",
    "model_ref": "'model-' || n % 20 || ':' || n / 20 % 50 + 1",
    "verdict": "CASE WHEN n % 5000 = 0 THEN 'inconclusive' WHEN n % 3 = 0 THEN 'fail' ELSE 'pass' END",
    "result": "NULL",
}


def fill(deployment: Deployment) -> None:
    columns = [column.name for column in JobRow.__table__.columns if column.name != "id"]
    values = ", ".join(CHANGED.get(name, name) for name in columns)
    statements = [
        f"INSERT INTO jobs ({', '.join(columns)}) SELECT {values} FROM jobs, generate_series(1, {JOBS}) n WHERE id = 1",
        "INSERT INTO events (project_id, at, actor, action, subject, details) "
        "SELECT project_id, created_at, 'a', verb, "
        "'jobs/' || public_id, '{}' FROM jobs, unnest(ARRAY['job.submitted', 'job.started', 'job.succeeded']) verb",
        "INSERT INTO models (project_id, name, last_number, created_at) "
        "SELECT project_id, 'model-' || n, 50, created_at FROM models, generate_series(0, 19) n",
        "INSERT INTO model_versions (model_id, number, spec, info, created_at) "
        "SELECT m.id, n, spec, info, v.created_at "
        "FROM models m, model_versions v, generate_series(1, 50) n WHERE m.id > 1",
        "ANALYZE",
    ]
    with deployment.store().write() as session:
        for statement in statements:
            session.execute(text(statement))


def main() -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((2 * RECORDS, 8), dtype=np.float32)
    y = (x @ random.standard_normal((8, CLASSES)) + random.gumbel(size=(len(x), CLASSES))).argmax(1)
    with tempfile.TemporaryDirectory() as scratch, composed(folder := Path(scratch)) as deployment:
        client, sets = deployment.client(), []
        for rows in np.split(np.arange(len(x)), 2):
            np.savez(folder / "data.npz", x=x[rows], y=y[rows])
            sets.append(client.register_dataset(folder / "data.npz"))
        model = seepage.export_model(LogisticRegression().fit(x[:5000], y[:5000]), folder / "model.skops")
        attacks = [{"name": name} for name in ("loss", "confidence", "entropy", "gap")]
        attacks += [{"name": "quantile", "options": {"anchors": 256}}]
        job = client.audit(client.register_model(model), *sets, attacks=attacks, max_records=RECORDS).job
        for route in ("report", "result"):
            size = len(client.request("GET", f"/jobs/{job}/{route}").content)
            print(f"{route} of {2 * RECORDS:,} records: {size:,} bytes")

        fill(deployment)
        lists = ["jobs", "jobs?cursor=500", "jobs?status=failed", "jobs?verdict=inconclusive", "jobs?model=model-7"]
        lists += [
            "jobs?model=model-7&verdict=inconclusive",
            "jobs?model=model-7:3",
            "jobs?status=succeeded&model=absent",
        ]
        lists += ["models", "datasets", "hooks", "events", "events?action=key.created", f"events?subject=jobs/{job}"]
        paths = [f"/{root}/{path}" for root in ("v1", "ui") for path in (*lists, f"jobs/{job}", "models/model-7")]
        paths += ["/v1/models/model-7/versions", "/v1/keys", "/v1/policies", "/v1/callbacks", "/v1/attacks", "/ui/new"]
        paths += [f"/ui/compare?first={job}&second={job}", f"/v1/jobs/{job}/report", "/metrics"]

        def fetch(path: str) -> None:
            client.http.get(deployment.url + path).raise_for_status()

        times = {path: statistics.median(seconds(fetch, path) for _ in range(5)) for path in paths}
        print(f"{len(times)} lists and pages, median {statistics.median(times.values()) * 1000:.0f} ms. The slowest:")
        for path in sorted(times, key=times.get, reverse=True)[:6]:
            print(f"  {path}: {times[path] * 1000:.0f} ms")


if __name__ == "__main__":
    main()
