"""A process that imports torch once and forks a fresh runner for each task. It never opens a user's file.

    service --control--> zygote --fork--> keeper --fork--> runner
    service <--channel-------------------------------------> runner
    service <--leash--------------------> keeper

The keeper kills the runner when its time is up or the leash closes, which the kernel does if the service dies.
Nothing here may start a thread pool or CUDA, since neither survives a fork.
"""

import importlib
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from seepage.importing import importing
from workers.forking import REQUEST_BYTES

with importing():
    import attacks
    from attacks.discovery import import_all
    from models_registry.loading import known_formats
    from workers.runner.main import serve


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    with importing():
        formats = known_formats()
        import_all(attacks)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, REQUEST_BYTES, 2, socket.MSG_WAITALL)
        if not message:
            os._exit(0)
        request = json.loads(message)
        for module in (module for name in request["formats"] if name in formats for module in formats[name].runtime):
            with importing(), suppress(ImportError):  # The runner says how to install it.
                importlib.import_module(module)
        if os.fork() == 0:
            control.close()
            _keep(*descriptors[:2], seconds=request["seconds"])
        for descriptor in descriptors:
            os.close(descriptor)


def _keep(channel: int, leash: int, *, seconds: float) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        ended, alive = os.pipe()
        runner = os.fork()
        if runner == 0:
            os.close(leash)
            os.setpgid(0, 0)
            # Libraries print values from records in their warnings, and the log must hold none.
            os.dup2(1, 2)
            serve(channel)
            os._exit(0)
        os.close(channel)
        os.close(alive)
        in_time = bool(select.select([ended, leash], [], [], seconds)[0])
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(runner, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(runner, 0)[1])
        os.write(leash, json.dumps({"status": status, "in_time": in_time}).encode())
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
