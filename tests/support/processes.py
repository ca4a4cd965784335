"""Real servers on loopback, started for the tests and stopped after them."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
SEEPAGE = str(Path(sys.executable).with_name("seepage"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def clean_environment(**settings):
    return {name: value for name, value in os.environ.items() if not name.startswith("SEEPAGE_")} | settings


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def answers(url):
    try:
        return httpx.get(url, trust_env=False, verify=url.startswith("https")).status_code == 200
    except httpx.TransportError:
        return False


def program(name):
    own = [*sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")), *ROOT.glob(f".servers/conda/bin/{name}")]
    return str(own[-1]) if own else shutil.which(name) or pytest.skip(f"{name} is not installed")


def environment_of(name):
    """The programs of one of the environments that `make test` makes."""
    folder = ROOT / ".servers" / name
    return folder / "bin" if (folder / "installed").exists() else pytest.skip(f"{name} is not installed: run make test")


@contextmanager
def running(command, log, ready=lambda: True, ending=signal.SIGTERM, **options):
    with Path(log).open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
    try:
        eventually(lambda: process.poll() is not None or ready(), 120)
        assert process.poll() is None, Path(log).read_text()
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, ending)
        process.wait(30)


def seepage(*arguments, cwd=None, **settings):
    """Run the command as a user would."""
    command = [SEEPAGE, *map(str, arguments)]
    environment = clean_environment(**settings)
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=300)
