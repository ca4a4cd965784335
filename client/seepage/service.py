"""Start the service's own processes, where the service is installed beside this package."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from seepage.client import Client
from seepage.errors import SeepageError


def service_command(*arguments: str) -> list[str]:
    if find_spec("celery") is None:
        raise SeepageError(
            "Only the client is installed here. Name a service with --server, or install all of Seepage."
        )
    # -P and -E keep the working directory and PYTHONPATH, and any `api` or `attacks` there, from shadowing ours.
    return [sys.executable, "-P", "-E", "-m", "api.main", *arguments]


@contextmanager
def embedded(allowed_hosts: Sequence[str] = (), allowed_s3_prefixes: Sequence[str] = ()) -> Iterator[Client]:
    """A private service for the length of the block. Unless SEEPAGE_DATA_DIR is set, it leaves nothing behind."""
    allowed = {"SEEPAGE_ALLOWED_HOSTS": allowed_hosts, "SEEPAGE_ALLOWED_S3_PREFIXES": allowed_s3_prefixes}
    environment = os.environ | {name: ",".join(values) for name, values in allowed.items() if values}
    # It has a session of its own and stops when its input closes, so it cleans up even if this process is killed.
    with subprocess.Popen(
        service_command("embedded"),
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        if len(greeting := process.stdout.readline().split()) != 2:
            raise SeepageError("The embedded service did not start.")
        with Client(*greeting) as client:
            yield client
