"""A plan: the kernel calls of one pass over a batch, recorded once and executed many times.

It is a sequence of stages. A stage is a set of tasks that may run concurrently, and a task is a sequence of
calls. The partition into tasks depends only on shapes and the thread count, never on timing, so a plan is
deterministic.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from visnet.arrays import Array, Floats, Indices, Shape
from visnet.kernels.executor import Program
from visnet.kernels.jit.arguments import encode_argument, get_address
from visnet.kernels.jit.cache import Specialization, load_entry_points
from visnet.kernels.liveness import share_buffers
from visnet.kernels.memory import allocate, compute_offsets, get_base_array, round_up
from visnet.kernels.relocation import PointerTable
from visnet.progress import Progress, ignore_progress

Task = list[tuple[Specialization, list[int], list[int]]]
"""For each call: its kernel, its argument words, and the indices of the words that are addresses."""

MIN_TASK_CYCLES = 10_000
"""Dispatching a smaller task to another thread costs more than it saves."""
TASKS_PER_THREAD = 2


def split_evenly(size: int, count: int, alignment: int = 1) -> list[slice]:
    """At most `count` nearly equal slices of range(size), with bounds at multiples of `alignment`."""
    unit_count = math.ceil(size / alignment)
    count = max(1, min(count, unit_count))
    bounds = [min(size, unit_count * index // count * alignment) for index in range(count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


def split_by_size(span: slice, max_size: int, alignment: int = 1) -> list[slice]:
    """Split `span` into the fewest nearly equal slices of about `max_size` at most."""
    length = span.stop - span.start
    parts = split_evenly(length, math.ceil(length / max_size), alignment)
    return [slice(span.start + part.start, span.start + part.stop) for part in parts]


@dataclass(frozen=True)
class MicroBatch:
    """Samples that pass through consecutive layers together, few enough to stay in the core's cache."""

    samples: slice
    shard: int = 0
    """A shard is the micro-batches that one task processes in sequence."""
    is_first: bool = True
    is_last: bool = True


@dataclass
class _BufferUsage:
    """The calls' references to a buffer, which are relocated if it is live for only one micro-batch."""

    sample_bytes: int
    stages: set[int | None] = field(default_factory=set)
    references: list[tuple[list[int], int, MicroBatch]] = field(default_factory=list)


class Plan:
    def __init__(
        self, batch_size: int = 1, thread_count: int = 1, micro_batch_size: int | None = None
    ) -> None:
        self.batch_size, self.thread_count = batch_size, thread_count
        self.micro_batch = self._full_batch = MicroBatch(slice(0, batch_size))
        """The micro-batch whose calls are being emitted."""
        self._micro_batches = self._split_batch(micro_batch_size or batch_size)
        self.micro_batch_size = max(
            micro_batch.samples.stop - micro_batch.samples.start for micro_batch in self._micro_batches
        )
        self.shard_count = self._micro_batches[-1].shard + 1
        self._stages: list[list[Task]] = []
        self._stage_kinds: list[str] = []
        self._task: Task | None = None
        self._arrays: dict[int, Any] = {}
        self._buffers: dict[int, _BufferUsage] = {}
        self._temporaries: dict[int, Floats] = {}
        self._shares_temporaries = False
        self._scratch: dict[tuple[str, bool], Floats] = {}
        self._thread_strides: dict[int, int] = {}
        self._offsets: dict[tuple[Shape, Shape], Array] = {}

    def _split_batch(self, size: int) -> list[MicroBatch]:
        if self.batch_size < self.thread_count:
            return [self._full_batch]
        tasks_per_thread = min(TASKS_PER_THREAD, math.ceil(self.batch_size / (size * self.thread_count)))
        micro_batches = []
        shard_count = self.thread_count * tasks_per_thread if self.thread_count > 1 else 1
        for index, shard in enumerate(split_evenly(self.batch_size, shard_count)):
            for samples in split_by_size(shard, size):
                micro_batches.append(
                    MicroBatch(samples, index, samples.start == shard.start, samples.stop == shard.stop)
                )
        return micro_batches

    @cached_property
    def setup(self) -> Plan:
        """The plan for work that depends only on the weights, which is rerun only when they change."""
        return Plan(thread_count=self.thread_count)

    def allocate_buffer(self, sample_shape: Shape, fill: float | None = None) -> Floats:
        """An array of shape [batch_size, *sample_shape]. Call `pin_buffer` to access it from Python.

        Elements that no call writes are `fill`. By default they are zero, unless `share_temporaries`.
        """
        # Each thread may reuse a region of its own, but only if the batch is split.
        region_count = self.thread_count if len(self._micro_batches) > 1 else 1
        shape = max(self.batch_size, region_count * self.micro_batch_size), *sample_shape
        storage = self.allocate_temporary(shape) if fill is None else allocate(shape)
        if fill:
            storage[...] = fill
        array = storage[: self.batch_size]
        self._arrays[id(get_base_array(array))] = array
        self._buffers[id(get_base_array(array))] = _BufferUsage(array[0].nbytes)
        return array

    def allocate_temporary(self, shape: Shape) -> Floats:
        """An array that a prediction writes before it reads it."""
        array = allocate(shape)
        self._temporaries[id(get_base_array(array))] = array
        return array

    def pin_buffer(self, buffer: Floats) -> Floats:
        self._buffers.pop(id(get_base_array(buffer)), None)
        self._temporaries.pop(id(get_base_array(buffer)), None)
        return buffer

    def share_temporaries(self) -> None:
        """Let the compiled program reuse the memory of a buffer after its last access."""
        self._shares_temporaries = True

    def get_scratch(self, name: str, shape: Shape) -> Floats:
        """Scratch memory, valid until `name` is next requested. Within a task it is thread-local."""
        key, size = (name, self._task is not None), math.prod(shape)
        if key not in self._scratch or self._scratch[key].size < size:
            # At least a page apart, so that no core prefetches another's cache lines.
            copies = allocate((self.thread_count if key[1] else 1, round_up(size, 1024) + 1024))
            self._scratch[key] = self._arrays[id(get_base_array(copies))] = copies[0]
            self._thread_strides[id(get_base_array(copies))] = copies[0].nbytes * key[1]
        return self._scratch[key][:size].reshape(shape)

    def get_offsets(self, view: Array, start: int, stop: int) -> Array:
        """The offset table over axes `start:stop` of `view`."""
        key = view.shape[start:stop], view.strides[start:stop]
        if key not in self._offsets:
            self._offsets[key] = compute_offsets(*key)
        return self._offsets[key]

    def iter_micro_batches(self, full_batch: bool = False) -> Iterator[slice]:
        """Yield each micro-batch's slice, for emitting work that is independent across samples.

        Consecutive loops share one stage, so a micro-batch passes through them all before the next starts.
        With `full_batch`, or too few samples, this yields the batch once, and each operation parallelizes
        itself with `split_range`.
        """
        if full_batch or len(self._micro_batches) == 1:
            yield self._full_batch.samples
            return
        stage = self._get_stage("micro-batches", len(self._micro_batches))
        for micro_batch, task in zip(self._micro_batches, stage, strict=True):
            self.micro_batch, self._task = micro_batch, task
            yield micro_batch.samples
        self.micro_batch, self._task = self._full_batch, None

    def iter_parallel[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Start a task for each item. Inside another task, the items run sequentially."""
        items = list(items)
        if self._task is not None or len(items) < 2:
            yield from items
            return
        self._stage_kinds.append("parallel")
        self._stages.append([[] for _ in items])
        for item, task in zip(items, self._stages[-1], strict=True):
            self._task = task
            yield item
        self._task = None

    def split_range(self, size: int, cycles: float, alignment: int = 1) -> Iterator[slice]:
        """Partition range(size), which takes about `cycles` in total, among the threads."""
        is_parallel = self._task is None and self.thread_count > 1
        tasks_per_thread = (
            int(min(TASKS_PER_THREAD, cycles / MIN_TASK_CYCLES / self.thread_count)) if is_parallel else 0
        )
        return self.iter_parallel(split_evenly(size, self.thread_count * tasks_per_thread, alignment))

    def _get_stage(self, kind: str, task_count: int) -> list[Task]:
        if self._stage_kinds[-1:] != [kind]:
            self._stage_kinds.append(kind)
            self._stages.append([[] for _ in range(task_count)])
        return self._stages[-1]

    def emit_call(self, kernel: Callable[..., None], *arguments: object) -> None:
        task = self._get_stage("serial", 1)[0] if self._task is None else self._task
        words: list[int] = []
        arrays: list[tuple[Array, int]] = []
        specialization = kernel, encode_argument(arguments, words, arrays)
        task.append((specialization, words, [word_index for _, word_index in arrays]))
        for array, word_index in arrays:
            key = id(get_base_array(array))
            self._arrays.setdefault(key, array)
            words[word_index + 1] = self._thread_strides.get(key, 0)
            if buffer := self._buffers.get(key):
                buffer.stages.add(None if self.micro_batch is self._full_batch else len(self._stages))
                buffer.references.append((words, word_index, self.micro_batch))

    def _reuse_short_lived_buffers(self) -> None:
        """If only one stage uses a buffer, make each thread reuse one cached region for its micro-batches."""
        for buffer in self._buffers.values():
            if len(buffer.stages) == 1 and None not in buffer.stages:
                for words, word_index, micro_batch in buffer.references:
                    words[word_index] -= micro_batch.samples.start * buffer.sample_bytes
                    words[word_index + 1] = self.micro_batch_size * buffer.sample_bytes

    def _iter_tasks(self) -> Iterator[tuple[int, Task]]:
        """Yield (index within its stage, task) for each task."""
        for kind, stage in zip(self._stage_kinds, self._stages, strict=True):
            if kind == "micro-batches":
                shards = itertools.groupby(
                    zip(self._micro_batches, stage, strict=True), lambda pair: pair[0].shard
                )
                stage = [[call for _, task in shard for call in task] for _, shard in shards]
            yield from enumerate(stage)

    def list_arrays(self) -> list[Array]:
        """One view of each allocation that the calls refer to."""
        return list(self._arrays.values())

    def compile(self, progress: Progress = ignore_progress) -> Program:
        """Compile the kernels that are not cached, and encode the calls for the executor."""
        return self.compile_relocatable(progress)[0]

    def compile_relocatable(self, progress: Progress = ignore_progress) -> tuple[Program, PointerTable]:
        """Like `compile`, with the table through which the program's operands can be replaced."""
        self._reuse_short_lived_buffers()
        tasks = list(self._iter_tasks())
        is_parallel = self.thread_count > 1 and any(index for index, _ in tasks)
        if tasks and not is_parallel:
            tasks = [(0, [call for _, task in tasks for call in task])]
        entries = load_entry_points(
            list({specialization: 0 for _, task in tasks for specialization, _, _ in task}), progress
        )
        words: list[int] = []
        pointer_indices: list[int] = []
        table = np.zeros((len(tasks), 4), np.int64)
        for row, (index, task) in zip(table, tasks, strict=True):
            start = len(words)
            for specialization, arguments, pointer_offsets in task:
                first_argument = len(words) + 2
                pointer_indices += [first_argument + offset for offset in pointer_offsets]
                words += (entries[specialization], 2 + len(arguments), *arguments)
            row[:] = 8 * start, len(words) - start, index, self.thread_count
        calls = np.array(words, np.int64)
        table[:, 0] += get_address(calls)
        pointers = np.array(pointer_indices, np.intp)
        if self._shares_temporaries:
            temporaries = [each for key, each in self._temporaries.items() if key not in self.setup._arrays]
            for moved in share_buffers(calls, pointers, _compute_access_times(tasks), temporaries):
                del self._arrays[id(get_base_array(moved))]
        program = Program(table, self.thread_count if is_parallel else 1, (calls, self._arrays))
        return program, PointerTable(calls, pointers)


def _compute_access_times(tasks: list[tuple[int, Task]]) -> Indices:
    """For each pointer, a time that grows with each sequential call, and is constant in a parallel stage."""
    times: list[int] = []
    time = 0
    for (index, task), (next_index, _) in itertools.pairwise([*tasks, (0, [])]):
        time += index == 0
        for _, _, pointers in task:
            time += index == next_index == 0
            times += [time] * len(pointers)
    return np.array(times, np.intp)


class PartialSums:
    """A sum over the batch. Each shard accumulates its own partial sum, and a later stage adds those."""

    def __init__(self, plan: Plan, shape: Shape) -> None:
        self._plan, self._used_count = plan, 1
        self._partials = allocate((plan.shard_count, *shape))

    def get_accumulator(self) -> tuple[Floats, Floats | None]:
        """The current shard's accumulator, and the value to add to: None for the first micro-batch."""
        micro_batch = self._plan.micro_batch
        self._used_count = max(self._used_count, micro_batch.shard + 1)
        accumulator = self._partials[micro_batch.shard]
        return accumulator, None if micro_batch.is_first else accumulator

    @property
    def partials(self) -> Floats:
        return self._partials[: self._used_count]
