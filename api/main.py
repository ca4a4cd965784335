"""The service's processes. The `seepage` command starts them as `python -m api.main COMMAND`."""

import os
import signal
import sys
import threading
from contextlib import closing

from seepage.errors import SeepageError
from seepage.importing import importing
from workers.forking import Zygote


def main(command: str, *arguments: str) -> None:
    os.umask(0o077)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    zygote = None if command == "administer" else Zygote()
    with importing():
        from api import processes
    if zygote is None:
        return processes.administer(*arguments)
    with closing(zygote):
        return getattr(processes, command)(zygote, stop)


if __name__ == "__main__":
    status = 0
    try:
        main(*sys.argv[1:])
    except (SeepageError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        status = 2
    sys.stdout.flush()
    # Celery's consumer thread never ends by itself, and nothing is left to clean up.
    os._exit(status)
