"""The service's processes. The `seepage` command starts them as `python -m api.main COMMAND`."""

import logging
import os
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from pydantic import ValidationError

from seepage.errors import SeepageError
from store.logs import configure_logging
from store.settings import Settings
from workers.launcher import Launcher


def main(command: str, *arguments: str) -> None:
    os.umask(0o077)
    configure_logging(logging.WARNING if command == "embedded" else logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ExitStack() as stack:
        settings = _settings(stack, throwaway=command == "embedded")
        # Started before the imports below, so that it loads torch in the meantime.
        launcher = Launcher(settings) if command in ("serve", "worker", "embedded") else None
        from api import processes

        if launcher is None:
            return processes.administer(settings, *arguments)
        stack.callback(launcher.close)
        return getattr(processes, command)(settings, launcher, stop)


def _settings(stack: ExitStack, *, throwaway: bool) -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        raise SeepageError(
            "\n".join(f"SEEPAGE_{str(item['loc'][0]).upper()}: {item['msg']}." for item in error.errors())
        ) from None
    if not throwaway:
        return settings
    own: dict[str, object] = {"broker_url": None, "host": "127.0.0.1", "port": 0}
    if "data_dir" not in settings.model_fields_set:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="seepage-", ignore_cleanup_errors=True))
        own |= {"data_dir": Path(folder), "database_url": None}
    return settings.model_copy(update=own)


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
