"""Executes compiled plans on several threads, without returning to Python or holding the GIL."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from queue import SimpleQueue

import numpy as np

from visnet.arrays import Array, Indices
from visnet.cpu_count import count_usable_cores
from visnet.kernels.jit.arguments import get_address
from visnet.kernels.jit.atomics import (
    call_address,
    compare_and_increment,
    flush_denormals,
    increment_atomic,
    load_atomic,
    pause,
    set_float_mode,
    to_word_pointer,
)
from visnet.kernels.jit.cache import load_entry_points
from visnet.kernels.jit.dsl import Pointer, native

# Word indices in a run's shared state. Contended counters have their own cache lines, and the tasks follow.
TASK_COUNT, YIELD_FUNCTION, JOINED, CLAIMED, FINISHED, TASKS = 2, 3, 4, 16, 32, 48
SPINS_BEFORE_YIELD = 100
CORE_RESERVATION_SECONDS = 0.25


@dataclass(frozen=True)
class Program:
    """A compiled plan. It owns its buffers, so it is not thread-safe."""

    tasks: Array
    """One row per task.

    The columns are the address of its calls, their length in words, its index in its stage, and the thread
    count that its plan has scratch memory for. A call is a kernel's address, the call's length in words, and
    the arguments.
    """
    thread_count: int
    references: object
    """Keeps the memory that the tasks point to alive."""

    def concatenate(self, other: Program) -> Program:
        return Program(
            np.vstack([self.tasks, other.tasks]), max(self.thread_count, other.thread_count), (self, other)
        )

    def run(self) -> None:
        shared = np.zeros(TASKS + self.tasks.size, np.int64)
        shared[TASKS:] = self.tasks.ravel()
        shared[0] = address = get_address(shared)
        shared[TASK_COUNT], shared[YIELD_FUNCTION] = len(self.tasks), _get_yield_address()
        if self.thread_count > 1:
            # `shared.ctypes` keeps the array alive for a thread that starts after this call has returned.
            _thread_pool.submit(partial(_load_worker(), shared.ctypes, 0), self.thread_count - 1)
        _load_worker()(address, 0)


def concatenate_programs(programs: Sequence[Program], order: Indices) -> Program:
    """`programs[i]` for each `i` in `order`, one after another."""
    sizes = np.array([len(program.tasks) for program in programs])
    shifts = np.cumsum(sizes)[order] - np.cumsum(sizes[order])
    rows = np.arange(sizes[order].sum()) + np.repeat(shifts, sizes[order])
    tasks = np.vstack([program.tasks for program in programs])[rows]
    return Program(tasks, max(program.thread_count for program in programs), programs)


@native
def _run_tasks(shared: Pointer) -> None:
    """Claim and run tasks until all have finished.

    A task is claimed only once all earlier stages are complete, so a thread that starts late, or is preempted
    while it waits, blocks no other.
    """
    thread, mode, spin_count = increment_atomic(shared + JOINED), flush_denormals(), 0
    while load_atomic(shared + FINISHED) < shared[TASK_COUNT]:
        ticket = load_atomic(shared + CLAIMED)
        task = shared + TASKS + 4 * ticket
        ready = ticket < shared[TASK_COUNT] and load_atomic(shared + FINISHED) >= ticket - task[2]
        if ready and thread < task[3] and compare_and_increment(shared + CLAIMED, ticket):
            calls, offset, spin_count = to_word_pointer(task[0]), 0, 0
            while offset < task[1]:
                call_address(calls[offset], calls + offset + 2, thread)
                offset += calls[offset + 1]
            increment_atomic(shared + FINISHED)
        elif spin_count < SPINS_BEFORE_YIELD:
            spin_count += 1
            pause()
        else:
            call_address(shared[YIELD_FUNCTION])
    set_float_mode(mode)


@cache
def _load_worker() -> Callable[..., None]:
    specialization = (_run_tasks, ("tuple", tuple, ("pointer", np.dtype(np.int64).str)))
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(
        load_entry_points([specialization])[specialization]
    )


@cache
def _get_yield_address() -> int:
    """The address of the operating system's yield function, which lets the GUI thread use the core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.c_size_t.from_buffer(function).value


class _ThreadPool:
    """Worker threads that block until work is submitted. They start on demand."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._thread_count = 0
        self.reserved_until = 0.0

    def submit(self, work: Callable[[], None], count: int) -> None:
        if time.monotonic() < self.reserved_until:
            count = min(count, count_usable_cores() - 2)  # One core is the caller's; one is reserved.
        while self._thread_count < count:
            self._thread_count += 1
            threading.Thread(target=self._run_worker, name="visnet-kernels", daemon=True).start()
        for _ in range(count):
            self._queue.put(work)

    def _run_worker(self) -> None:
        while True:
            self._queue.get()()


_thread_pool = _ThreadPool()


def reserve_core() -> None:
    """Briefly leave one core to the GUI thread. Fewer threads run the same tasks, with identical results."""
    _thread_pool.reserved_until = time.monotonic() + CORE_RESERVATION_SECONDS
