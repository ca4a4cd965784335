"""The service's end of the zygote. It imports nothing slow, so that torch loads while the service itself does."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence

# The size to which a request for a runner is padded.
REQUEST_BYTES = 1024
# The runner inherits no other variable, so no credential reaches it.
INHERITED = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "LD_LIBRARY_PATH",
    "CUDA_",
    "OMP_",
    "MKL_",
    "OPENBLAS_",
    "SSL_CERT_",
)
FIXED = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # On a GPU, transformers would otherwise fetch code from the Hub in place of its own layers.
    "USE_HUB_KERNELS": "NO",
    "ORT_DISABLE_TELEMETRY": "1",
    # torch would search every installed package for plug-ins.
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    # NumPy's idle threads would spin, on cores that torch needs.
    "OPENBLAS_THREAD_TIMEOUT": "16",
    # Even joblib's threads need shared memory, which the runner may not touch.
    "JOBLIB_MULTIPROCESSING": "0",
    # Every page is new to a fresh process. Huge pages, and keeping freed ones, save most of the page faults.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{tunable}" for tunable in ("hugetlb=1", f"mmap_threshold={2**25}", f"trim_threshold={2**28}")
    ),
}


class Zygote:
    """It is started ahead of need, and again if it dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def fork(self, channel: socket.socket, leash: socket.socket, seconds: float, formats: Sequence[str]) -> None:
        request = json.dumps({"seconds": seconds, "formats": sorted(set(formats))}).encode()
        with self._lock:
            if self._process.poll() is not None:
                self._control.close()
                self._start()
            socket.send_fds(self._control, [request.ljust(REQUEST_BYTES)], [channel.fileno(), leash.fileno()])

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                # -P keeps the working directory, and any `attacks` folder in it, off the import path.
                [sys.executable, "-P", "-m", "workers.runner.zygote", str(theirs.fileno())],
                env={name: value for name, value in os.environ.items() if name.startswith(INHERITED)} | FIXED,
                pass_fds=[theirs.fileno()],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
