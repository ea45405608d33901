"""Lets buffers whose lifetimes do not overlap share memory, by rewriting a program's pointers."""

from collections.abc import Sequence

import numpy as np

from visnet.arrays import Array, Indices
from visnet.kernels.jit.arguments import get_address


def share_buffers(
    words: Array, pointer_indices: Indices, times: Indices, buffers: Sequence[Array]
) -> list[Array]:
    """Move each of `buffers` into the memory of a dead one, if any is large enough. Return the moved ones.

    `words[pointer_indices[i]]` is an address that is accessed at `times[i]`. Concurrent calls have one time.
    A buffer is live from its first access to its last, so the program must write it before it reads it.
    """
    order = np.argsort(words[pointer_indices])
    indices, times = pointer_indices[order], times[order]
    bounds = [(get_address(buffer), get_address(buffer) + buffer.nbytes) for buffer in buffers]
    spans = [slice(*span) for span in np.searchsorted(words[indices], bounds).tolist()]
    lifetimes = sorted(
        (int(times[span].min()), int(times[span].max()), index)
        for index, span in enumerate(spans)
        if span.start < span.stop
    )
    last_accesses: dict[int, int] = {}  # By the index of each buffer that keeps its own memory.
    moved = []
    for first, last, index in lifetimes:
        buffer = buffers[index]
        dead = [
            each
            for each, time in last_accesses.items()
            if time < first and buffers[each].nbytes >= buffer.nbytes
        ]
        # The most recently accessed memory is the most likely to be cached.
        owner = max(dead, key=last_accesses.__getitem__, default=index)
        last_accesses[owner] = last
        if owner != index:
            words[indices[spans[index]]] += bounds[owner][0] - bounds[index][0]
            moved.append(buffer)
    return moved
