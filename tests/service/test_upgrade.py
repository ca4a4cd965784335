"""What earlier releases stored still opens, on SQLite and on Postgres."""

import re
import tarfile

import pandas as pd
import pytest
from sqlalchemy import JSON, MetaData, text

import migrations
from seepage import JobRequest
from seepage.history import verify
from seepage.schemas.access import Event
from seepage.schemas.policies import Policy
from store.database import Store
from store.settings import Settings
from tests.support.auditing import finish
from tests.support.deployments import serving
from tests.support.processes import ROOT

# Each folder holds small models of made-up records. Its last two jobs are twins: one finished, and one still queued.
KEY = "the-admin-key-of-the-stored-folder"


def test_a_request_of_the_first_release_keeps_its_idempotency_digest():
    request = JobRequest(model="m", non_members="b", updates=[{"previous": "m:1", "added": "a"}], policy=Policy())
    assert request.model_dump_json() == (
        '{"model":"m","members":null,"non_members":"b","updates":[{"previous":"m:1","added":"a"}],"attacks":[],'
        '"policy":{"limits":{"auc":0.6,"tpr_at_1pct_fpr":0.05,"tpr_at_01pct_fpr":0.01},"access":null,'
        '"required_attacks":[],"required_classes":[],"waivers":{}},"seed":0,"max_records":null,"snapshot":null}'
    )


def unpacked(release, folder):
    with tarfile.open(ROOT / f"tests/stored/{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "data"


def copy_to_postgres(data, deployment, name):
    """The same rows in a new database, at the same revision of the schema."""
    with deployment.store().read() as session:
        session.execute(text(f"CREATE DATABASE {name}"))
    url = f"{deployment.settings['SEEPAGE_DATABASE_URL'].rpartition('/')[0]}/{name}"
    source, target = Store(Settings(data_dir=data)), Store(Settings(data_dir=data, database_url=url))
    old, new = MetaData(), MetaData()
    with source.read() as reading:
        migrations.upgrade(target.writer, reading.scalar(text("SELECT version_num FROM alembic_version")))
        old.reflect(reading.connection())
        with target.write() as writing:
            new.reflect(writing.connection())
            for column in (column for table in new.tables.values() for column in table.c):
                column.type = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type
            writing.execute(text("SET LOCAL TIME ZONE 'UTC'"))
            for table in new.sorted_tables:
                if table.name != "alembic_version" and (
                    rows := reading.execute(old.tables[table.name].select()).mappings().all()
                ):
                    writing.execute(table.insert(), list(map(dict, rows)))
                    if "id" in table.c:
                        writing.execute(text(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}"))
    return {"SEEPAGE_DATABASE_URL": url}


@pytest.mark.parametrize(
    ("release", "postgres"), [("first-release", False), ("first-release", True), ("0.3.0", False), ("0.3.0", True)]
)
def test_what_a_release_stored_opens_and_its_waiting_job_runs(tmp_path, request, release, postgres):
    data = unpacked(release, tmp_path)
    name = "stored_" + re.sub(r"\W", "_", release)
    settings = copy_to_postgres(data, request.getfixturevalue("distributed"), name) if postgres else {}
    with serving(tmp_path, key=KEY, SEEPAGE_CACHE_DAYS="9999", **settings) as service:
        client = service.client()
        waiting, done, *others = client.items("/jobs")
        (old, old_scores), (new, new_scores) = finish(client, done["id"]), finish(client, waiting["id"])
        assert done["figures"] == old.figures.model_dump()
        assert done in client.items("/jobs", model=done["request"]["model"])
        for job in (done, *others):
            assert "<polyline" in client.http.get(f"{client.url}/ui/jobs/{job['id']}").text
        assert verify(Event(**event) for event in client.items("/events"))[0] > 10
        plan = client.plan(JobRequest(**done["request"] | {"attacks": []}))
        assert ("gradient-attribution" if release == "0.3.0" else "rmia") in [attack.name for attack in plan.attacks]
        if release == "0.3.0":
            assert "<img" in client.request("GET", f"/jobs/{others[-1]['id']}/report?images=true").text
            assert (
                client.request("PUT", "/hooks/ci", json={"kind": "generic"}).json()["secret"]
                == "the-stored-hooks-secret"
            )
            assert next(client.items("/hooks/ci/pulls"))["state"] == "done"
            assert next(client.items("/callbacks"))["name"] == "chat"
    assert (old.verdict, list(old.results)) == (new.verdict, list(new.results))
    pd.testing.assert_frame_equal(old_scores, new_scores, atol=1e-3)
