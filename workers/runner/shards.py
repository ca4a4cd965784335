"""Do a list of shards: find each in the cache, leave it to the worker that holds it, or do it here."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from numpy.typing import NDArray

from workers.runner.crew import Crew
from workers.runner.link import Link

POLL_SECONDS = 0.1
# A network up to this size is stacked on a GPU, and has a process to itself on a CPU. A larger one fills either alone.
SMALL_NETWORK = 12_000_000
MOST_PROCESSES = 16
Shard = Callable[[], NDArray[Any]]


def processes_for(device: str, *, small: bool) -> int:
    return min(torch.get_num_threads(), MOST_PROCESSES) if device == "cpu" and small else 1


def run_shards(
    link: Link,
    shards: Mapping[str, Shard],
    make_ready: Callable[[], int],
    *,
    helping: bool,
    enough: Callable[[], bool] = lambda: False,
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each key with its result, as they come. A helper yields only those that it does.

    `make_ready` loads what the shards share, if any has to be done, and returns how many to do at once.
    Once there is `enough`, no further shard is begun.
    """
    waiting = []
    for key in shards:
        if not helping and (found := link.cached(key)) is not None:
            yield key, found
        else:
            waiting.append(key)
    if not waiting:
        return
    if not helping:
        link.offer(waiting)
    # Even a last shard gets a process like the others, since training magnifies any change in rounding.
    with Crew(shards, min(make_ready(), len(waiting) + 1)) as crew:
        while waiting or crew.busy:
            if waiting and enough():
                link.offer(waiting := [])
            for key in list(waiting):
                if not crew.has_room:
                    break
                if (state := link.claim(key)) == "taken" and not helping:
                    continue
                waiting.remove(key)
                if state == "done" and not helping and (found := link.cached(key)) is not None:
                    yield key, found
                elif state == "yours" or not helping:
                    crew.start(key)
            if crew.busy:
                key, result = crew.next_result()
                link.keep(key, result)
                yield key, result
            elif waiting:
                time.sleep(POLL_SECONDS)
