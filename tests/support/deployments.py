"""The two deployments: `seepage serve` alone, and the services of docker-compose.yml run natively."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError

from seepage import Client
from store.database import Store
from store.settings import Settings
from tests.support.processes import ROOT, SEEPAGE, answers, clean_environment, free_port, program, running

SECRETS = ("POSTGRES_PASSWORD", "REDIS_PASSWORD", "SEEPAGE_SECRET_KEY", "SEEPAGE_ADMIN_KEY")


@dataclass
class Deployment:
    url: str
    key: str
    settings: dict
    log: Path
    process: subprocess.Popen
    start_worker: object = None
    redis: list | None = None

    @property
    def data_dir(self):
        return Path(self.settings["SEEPAGE_DATA_DIR"])

    def client(self, key=None):
        return Client(self.url, key or self.key)

    def store(self):
        return Store(Settings(data_dir=self.data_dir, database_url=self.settings.get("SEEPAGE_DATABASE_URL")))


@contextmanager
def serving(folder, key=None, **settings):
    port, log = settings.get("SEEPAGE_PORT") or free_port(), folder / "serve.log"
    settings = {"SEEPAGE_DATA_DIR": str(folder / "data"), "SEEPAGE_ALLOWED_HOSTS": "127.0.0.1", **settings}
    url, command = f"http://127.0.0.1:{port}", [SEEPAGE, "serve", "--port", str(port)]
    with running(command, log, lambda: answers(f"{url}/readyz"), env=clean_environment(**settings)) as process:
        yield Deployment(url, key or re.search(r"once\): (\S+)", log.read_text())[1], settings, log, process)


class Compose:
    """docker-compose.yml, with this machine's ports and folders in place of the containers'."""

    def __init__(self, folder):
        self.folder, self.ports = folder, {name: free_port() for name in ("postgres", "redis", "api")}
        self.variables = {name: secrets.token_hex(16) for name in SECRETS} | {"SEEPAGE_ALLOWED_HOSTS": "127.0.0.1"}
        text = (ROOT / "docker-compose.yml").read_text()
        text = re.sub(r"\$\{(\w+):(?:-([^}]*)|\?[^}]*)}", lambda m: self.variables.get(m[1], m[2]), text)
        local = {
            "postgres:5432": f"127.0.0.1:{self.ports['postgres']}",
            "redis:6379": f"127.0.0.1:{self.ports['redis']}",
            "0.0.0.0": "127.0.0.1",
            '"8000"': f'"{self.ports["api"]}"',
            ":8000/": f":{self.ports['api']}/",
            "DIR: /data": f"DIR: {folder}/data",
            "$$": "$",
        }
        for theirs, ours in local.items():
            text = text.replace(theirs, ours)
        self.services = yaml.safe_load(re.sub(r"(PREFIXES|PUBLIC_URL): \n", r'\1: ""\n', text))["services"]

    def environment(self, name, **more):
        path = f"{Path(SEEPAGE).parent}:{os.environ['PATH']}"
        return clean_environment(**self.services[name]["environment"] | more, PATH=path)

    def healthy(self, name, *more, **settings):
        # Running the real check over and over would slow the start that it waits for.
        if name == "api" and not answers(f"http://127.0.0.1:{self.ports['api']}/healthz"):
            return False
        if name == "worker" and not Path(settings["SEEPAGE_HEARTBEAT_FILE"]).exists():
            return False
        kind, *command = self.services[name]["healthcheck"]["test"]
        command = (
            " ".join(command).replace("redis-cli", f"redis-cli -p {self.ports['redis']}")
            if kind == "CMD-SHELL"
            else [*command, *more]
        )
        check = subprocess.run(
            command, shell=kind == "CMD-SHELL", env=self.environment(name, **settings), capture_output=True
        )
        return check.returncode == 0

    def start(self, name, *arguments, cwd=None, **more):
        command = [*self.services[name]["command"], *arguments]
        log = self.folder / "serve.log"
        return running(command, log, lambda: self.healthy(name, **more), env=self.environment(name, **more), cwd=cwd)

    def start_redis(self):
        return self.start("redis", "--bind", "127.0.0.1", "--port", str(self.ports["redis"]), cwd=self.folder)

    @property
    def redis_cli(self):
        return [
            "redis-cli",
            "-p",
            str(self.ports["redis"]),
            "--pass",
            self.variables["REDIS_PASSWORD"],
            "--no-auth-warning",
        ]

    def start_worker(self, **more):
        return self.start("worker", SEEPAGE_HEARTBEAT_FILE=str(self.folder / f"beat-{secrets.token_hex(4)}"), **more)

    @contextmanager
    def postgres(self):
        """A new cluster, and the way to start its server."""
        initdb, server, port = program("initdb"), program("postgres"), str(self.ports["postgres"])
        # Postgres refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        with tempfile.TemporaryDirectory() as home:
            Path(home, "password").write_text(self.variables["POSTGRES_PASSWORD"])
            if user:
                shutil.chown(home, user)
                Path(home, "password").chmod(0o644)
            create = [
                initdb,
                "-D",
                "db",
                "-U",
                "seepage",
                "-A",
                "scram-sha-256",
                "--pwfile",
                "password",
                "-N",
                "-E",
                "UTF8",
            ]
            subprocess.run(create, cwd=home, user=user, check=True, capture_output=True)
            single = [server, "--single", "-D", "db", "postgres"]
            subprocess.run(
                single, input=b"CREATE DATABASE seepage", cwd=home, user=user, check=True, capture_output=True
            )
            command = [server, "-D", "db", "-h", "127.0.0.1", "-p", port, "-k", home, "-F"]
            log = self.folder / "postgres.log"
            yield lambda: running(
                command, log, lambda: self.healthy("postgres", "-p", port), signal.SIGINT, cwd=home, user=user
            )


@contextmanager
def composed(folder, *, worker=True, **settings):
    compose = Compose(folder)
    program("redis-server")
    with ExitStack() as stack:
        stack.enter_context(stack.enter_context(compose.postgres())())
        stack.enter_context(compose.start_redis())
        subprocess.run(compose.services["migrate"]["command"], env=compose.environment("migrate"), check=True)
        api = stack.enter_context(compose.start("api", **settings))
        if worker:
            stack.enter_context(compose.start_worker(**settings))
        yield Deployment(
            f"http://127.0.0.1:{compose.ports['api']}",
            compose.variables["SEEPAGE_ADMIN_KEY"],
            compose.services["api"]["environment"],
            folder / "serve.log",
            api,
            lambda **more: compose.start_worker(**settings | more),
            compose.redis_cli,
        )


@contextmanager
def object_store(folder):
    """SeaweedFS with one bucket, and the settings that lead to it."""
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [program("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [
        "-master.volumeSizeLimitMB=64",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.raftHashicorp",
    ]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    command += [f"-{name}.port.grpc={free_port()}" for name in ports]
    keys = {"AWS_ACCESS_KEY_ID": "seepage", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    url = f"http://127.0.0.1:{ports['s3']}"
    s3 = boto3.client("s3", "us-east-1", endpoint_url=url, **{name.lower(): key for name, key in keys.items()})

    def ready():
        try:
            return s3.list_buckets()["Buckets"] or (s3.create_bucket(Bucket="blobs") and False)
        except (BotoCoreError, ClientError):
            return False

    with running(command, folder / "weed.log", ready, signal.SIGKILL, env=os.environ | keys, cwd=folder) as process:
        place = {"AWS_ENDPOINT_URL": url, "AWS_DEFAULT_REGION": "us-east-1", "SEEPAGE_BLOB_URL": "s3://blobs/seepage"}
        yield process, s3, keys | place
