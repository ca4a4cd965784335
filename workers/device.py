"""The one place where a device is chosen. Everything else is handed the choice."""

from seepage.errors import SeepageError
from store.presence import CPU_QUEUE, GPU_QUEUE
from store.settings import Settings


def choose_device(settings: Settings, *, has_cuda: bool) -> tuple[str, str]:
    """The torch device for this worker's jobs, and the queue that it serves."""
    if settings.device == "cuda" and not has_cuda:
        raise SeepageError(
            "SEEPAGE_DEVICE is cuda, but torch finds no GPU. Install a CUDA build of torch, or set it to auto."
        )
    return ("cuda", GPU_QUEUE) if has_cuda and settings.device != "cpu" else ("cpu", CPU_QUEUE)
