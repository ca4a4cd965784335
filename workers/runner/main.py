"""One runner's life: take an order, confine itself, do the task, and report."""

import os
import tempfile
from multiprocessing.connection import Connection
from typing import Any

import torch

from attacks.hardware import out_of_memory
from seepage.errors import InputError, SeepageError
from workers.runner.auditing import audit, help_with
from workers.runner.confinement import confine
from workers.runner.inspecting import inspect_dataset, inspect_model
from workers.runner.link import Link
from workers.runner.protocol import (
    Abilities,
    Audit,
    InspectDataset,
    InspectModel,
    Message,
    Order,
    input_files,
    model_sources,
)
from workers.traces import trace_of


def serve(channel: int) -> None:
    connection = Connection(channel)
    link = Link(connection)
    order = Order.model_validate_json(connection.recv_bytes())
    try:
        link.send(Message(result=_perform(order, link)))
    except Exception as error:
        link.send(_failure(error, order))


def _perform(order: Order, link: Link) -> Any:
    task = order.task
    os.chdir(order.folder)
    tempfile.tempdir = os.environ["HOME"] = os.environ["TMPDIR"] = str(order.folder)
    protections = confine(
        folder=order.folder,
        files=input_files(task),
        sockets=[source.relay for source in model_sources(task) if source.relay],
        memory_mb=order.memory_mb,
    )
    if isinstance(task, InspectDataset):
        return inspect_dataset(task)
    if isinstance(task, InspectModel):
        return inspect_model(task)
    if isinstance(task, Audit):
        return help_with(task, link) if task.helping else audit(task, link)
    return Abilities(cuda=torch.cuda.is_available(), protections=protections)


def _failure(error: Exception, order: Order) -> Message:
    if isinstance(error, torch.OutOfMemoryError):
        error = InputError("The work needs more memory than the GPU has free. Use fewer records, or a CPU worker.")
    elif out_of_memory(error):
        error = InputError(
            f"The work needs more than the runner's {order.memory_mb:,} MB of memory. "
            "Use fewer records, or raise SEEPAGE_RUNNER_MEMORY_MB."
        )
    if isinstance(error, InputError):
        return Message(refusal=[(fault.field, fault.message) for fault in error.faults])
    text = str(error) if isinstance(error, SeepageError) else f"The runner broke: {type(error).__name__}: {error}"
    return Message(crash=text[:1000], trace=trace_of(error), outage=isinstance(error, OSError))
