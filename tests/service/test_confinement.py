import json
import socket
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest

from seepage.connection import ServiceError
from seepage.errors import InputError
from tests.support.deployments import serving
from workers.guard import vetted_addresses

CONFINED = """
import json, os, socket, sys
from pathlib import Path
import attacks, models_registry, seepage
from workers.runner.confinement import confine

folder, port = Path(sys.argv[1]), int(sys.argv[2])
protections = confine(folder=folder / "job", files=[folder / "own"], sockets=[folder / "relay"], memory_mb=500)

def works(action):
    try:
        action()
    except (PermissionError, MemoryError):
        return False
    return True

print(json.dumps([protections, {
    "read its file": works((folder / "own").read_text),
    "write in its folder": works(lambda: (folder / "job/new").write_text("x")),
    "reach its relay": works(lambda: socket.socket(socket.AF_UNIX).connect(str(folder / "relay"))),
}, {
    "files": works((folder / "other").read_text) or works(lambda: (folder / "own").write_text("x"))
        or works(lambda: (folder / "job/link").symlink_to("/"))
        or works(Path(f"/proc/{os.getppid()}/environ").read_bytes)
        or works(Path(attacks.__path__[0], "../pyproject.toml").read_text),
    "tcp": works(lambda: socket.create_connection(("127.0.0.1", port))),
    "udp": works(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port))),
    "unix_sockets": works(lambda: socket.socket(socket.AF_UNIX).connect(str(folder / "elsewhere"))),
    "signals": works(lambda: os.kill(os.getppid(), 0)),
    "memory": works(lambda: bytearray(2**30)),
}]))
"""


def test_each_protection_that_is_claimed_holds_and_no_other(tmp_path):
    (tmp_path / "job").mkdir()
    for name in ("own", "other"):
        (tmp_path / name).write_text(name)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(str(tmp_path / "relay"), family=socket.AF_UNIX),
        socket.create_server(str(tmp_path / "elsewhere"), family=socket.AF_UNIX),
    ):
        udp.bind(tcp.getsockname())
        command = [sys.executable, "-c", CONFINED, tmp_path, str(tcp.getsockname()[1])]
        protections, needed, escaped = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert all(needed.values())
    assert escaped == {name: not held for name, held in protections.items()}


def test_the_runner_has_no_credentials_and_readiness_names_its_protections(distributed):
    (zygote,) = psutil.Process(distributed.process.pid).children()
    assert "SEEPAGE_DATABASE_URL" in psutil.Process(distributed.process.pid).environ()
    assert not [name for name in zygote.environ() if name.startswith(("SEEPAGE", "AWS", "PG"))]
    (worker,) = httpx.get(f"{distributed.url}/readyz").json()["workers"]
    assert set(worker["protections"]) == {"memory", "files", "tcp", "udp", "unix_sockets", "signals"}


def test_the_memory_limit_is_a_clear_refusal(tmp_path):
    np.savez_compressed(tmp_path / "d.npz", x=np.zeros((2, 2**27), dtype=np.float32, order="F"))
    with serving(tmp_path, SEEPAGE_RUNNER_MEMORY_MB="1200") as service, pytest.raises(ServiceError, match="MEMORY_MB"):
        service.client().register_dataset(tmp_path / "d.npz")


def resolving_to(*addresses):
    return lambda host, port: list(addresses)


@pytest.mark.parametrize("entry", ["models.example", "MODELS.example:443", "*.example"])
def test_an_allowed_host_is_pinned_to_its_addresses(entry):
    assert vetted_addresses("https://models.example/x", [entry], resolving_to("192.0.2.1")) == [("192.0.2.1", 443)]


@pytest.mark.parametrize(
    "url",
    [
        "http://other.test",
        "http://models.example:81",
        "http://models.example.other.test",
        "http://models.example@other.test",
        "http://notcorp.example",
    ],
)
def test_any_other_host_is_refused_before_it_is_resolved(url):
    with pytest.raises(InputError, match="SEEPAGE_ALLOWED_HOSTS"):
        vetted_addresses(url, ["models.example:80", "*.corp.example"], resolver=None)


@pytest.mark.parametrize(
    "address", ["169.254.0.9", "fe80::1%eth0", "::ffff:169.254.0.9", "64:ff9b::a9fe:9", "fd00:ec2::254", "0.0.0.0"]
)
def test_a_link_local_address_is_refused_even_for_an_allowed_host(address):
    with pytest.raises(InputError, match="never calls"):
        vetted_addresses("http://models.example", ["models.example"], resolving_to("192.0.2.1", address))
