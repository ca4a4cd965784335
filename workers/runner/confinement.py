"""Limit what the runner can reach, in case a file does take it over. None of this needs privileges."""

import ctypes
import os
import resource
import signal
import struct
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38

# Landlock's rights, from linux/landlock.h.
WRITE_FILE, READ_FILE, READ_DIR = 1 << 1, 1 << 2, 1 << 3
REMOVE_DIR, REMOVE_FILE, MAKE_DIR, MAKE_REG = 1 << 4, 1 << 5, 1 << 7, 1 << 8
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
READ = READ_FILE | READ_DIR
WORK = READ | WRITE_FILE | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_REG | REFER | TRUNCATE
DEVICE = READ | WRITE_FILE | TRUNCATE | IOCTL_DEV
# By the ABI version that brought them.
_FILE_RIGHTS = {1: REFER - 1, 2: REFER, 3: TRUNCATE, 5: IOCTL_DEV, 9: RESOLVE_UNIX}
_NETWORK_RIGHTS = {4: 0b0011, 10: 0b1100}
_SCOPES = {6: 0b11}
PROTECTIONS = {"files": 1, "tcp": 4, "signals": 6, "unix_sockets": 9, "udp": 10}

_SYSTEM = (
    "/lib /lib64 /usr/lib /usr/lib64 /usr/local/cuda /usr/share/zoneinfo /etc/ld.so.cache /etc/localtime "
    "/etc/ssl/certs /usr/share/ca-certificates /proc/cpuinfo /proc/meminfo /proc/stat /proc/devices /proc/modules "
    "/proc/driver/nvidia /proc/sys/vm /sys/devices /sys/fs/cgroup /sys/module /sys/bus/pci /sys/class/drm"
)
_OWN_PACKAGES = ("attacks", "models_registry", "seepage", "workers")


def confine(*, folder: Path, files: Sequence[Path], sockets: Sequence[Path], memory_mb: int) -> dict[str, bool]:
    """Call it while the process has one thread. Returns which protections are in force."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    abi = 0
    if sys.platform == "linux":
        # Unlike a limit on address space, this one leaves CUDA's reservations and mapped files alone.
        inherited = resource.getrlimit(resource.RLIMIT_DATA)[1]
        limit = memory_mb << 20 if inherited == resource.RLIM_INFINITY else min(memory_mb << 20, inherited)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        rules = [
            (folder, WORK),
            *((path, READ) for path in (*files, *_program_files())),
            *((path, RESOLVE_UNIX) for path in sockets),
            *((path, DEVICE) for path in _devices()),
        ]
        abi = _landlock(rules)
    return {
        "memory": sys.platform == "linux",
        **{name: abi >= needed for name, needed in PROTECTIONS.items()},
    }


def _program_files() -> list[Path]:
    """Libraries and our own packages, but not the checkout around them, which may hold data or secrets."""
    libraries = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    python = [sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", *libraries]
    ours = [location for name in _OWN_PACKAGES for location in sys.modules[name].__path__]
    named = [os.environ.get(name, "") for name in ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")]
    return [Path(path) for path in (*python, *ours, *_SYSTEM.split(), *":".join(named).split(":")) if path]


def _devices() -> list[Path]:
    # The CUDA driver names its threads by writing under /proc/self.
    usual = map(Path, ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/proc/self"))
    return [*usual, *Path("/dev").glob("nvidia*")]


def _landlock(rules: Iterable[tuple[Path, int]]) -> int:
    """Deny all that the kernel can deny, except `rules`. Returns its ABI version, or 0 without Landlock."""
    libc = ctypes.CDLL(None, use_errno=True)

    def call(function: "ctypes._NamedFuncPointer", *arguments: int | bytes | None) -> int:
        result = function(*(ctypes.c_long(item) if isinstance(item, int) else item for item in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result

    call(libc.prctl, _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    call(libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    try:
        abi = call(libc.syscall, _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0
    handled = [
        sum(bits for since, bits in kind.items() if abi >= since) for kind in (_FILE_RIGHTS, _NETWORK_RIGHTS, _SCOPES)
    ]
    attributes = struct.pack("=QQQ", *handled)
    ruleset = call(libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        allowed = rights & handled[0] & (-1 if os.path.isdir(path) else ~READ_DIR)  # noqa: PTH112
        if allowed and os.path.exists(path):  # noqa: PTH110
            # Never closed: an entry of /proc keeps its identity only while it is open.
            opened = os.open(path, os.O_PATH | os.O_CLOEXEC)
            call(libc.syscall, _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, opened), 0)
    call(libc.syscall, _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    return abi
