"""Running training on a worker thread at a limited step rate, with periodic reports to the GUI thread."""

import ctypes
import math
import platform
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from visnet.data.dataset import Dataset
from visnet.model.model import Model
from visnet.model.recipe import MAX_SMALL_PARAMETER_COUNT
from visnet.progress import Progress
from visnet.training.evaluation import Evaluation
from visnet.training.run import Run
from visnet.training.run_length import compute_last_step, resolve_epochs
from visnet.training.time_budget import TimeBudget

AUTO_STEP_RATE, FULL_SPEED = 0.0, math.inf
"""Any other step rate is in steps per second."""

AUTO_RUN_SECONDS = 15
MIN_AUTO_STEP_RATE = 20
FRAME_SECONDS = 1 / 30


def resolve_step_rate(step_rate: float, model: Model, step: int) -> float:
    """The auto rate starts low, when weights change fastest: after t of T seconds, (t / T)² is done."""
    if step_rate != AUTO_STEP_RATE:
        return step_rate
    if model.network.graph.count_parameters() > MAX_SMALL_PARAMETER_COUNT:
        return FULL_SPEED
    return max(MIN_AUTO_STEP_RATE, 2 * math.sqrt(step * model.recipe.steps) / AUTO_RUN_SECONDS)


class RateLimiter:
    def __init__(self) -> None:
        self._frame_time = time.perf_counter()
        self._fractional_steps = 1.0

    def wait(self, rate: float) -> int:
        """Sleep until the next frame, and return how many steps are due in it."""
        time.sleep(max(0, self._frame_time + FRAME_SECONDS - time.perf_counter()))
        previous, self._frame_time = self._frame_time, time.perf_counter()
        # At most four frames of delay are caught up, to avoid a visible jump.
        step_count, self._fractional_steps = divmod(
            self._fractional_steps + rate * min(self._frame_time - previous, 4 * FRAME_SECONDS), 1
        )
        return int(step_count)


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MMAP_THRESHOLD_BYTES, TRIM_THRESHOLD_BYTES = 4 << 20, 8 << 20


def configure_malloc() -> None:
    """Make glibc return freed weight snapshots to the operating system.

    By default it keeps blocks of up to 32 MB in per-thread heaps, which a stream of snapshots fragments:
    by 150 MB for three million weights. Other allocators need no configuration.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


SNAPSHOT_TIME_FRACTION, MAX_PENDING_CHECKPOINTS, MIN_LARGE_MODEL_PARAMETERS = 0.06, 100, 1_000_000
DENSE_CHECKPOINT_STEPS = 20
"""At a limited step rate, each of a small network's first steps is kept, so that its path is exact."""
REPORT_INTERVAL_SECONDS = 0.3
"""The interval at full speed. Drawing a report competes with training for the cores."""
GUI_LOAD_FRACTION = 0.6
"""At a limited step rate, reports are spaced to keep the GUI thread busy for this fraction of the time."""


@dataclass(frozen=True, eq=False)
class TrainingReport:
    model: Model
    evaluation: Evaluation | None
    steps_per_second: float
    stop_reason: str | None
    checkpoints: tuple[Model, ...] = ()
    """Checkpoints since the last report, for a network so small that it finishes within a few reports."""


class InteractiveRun:
    """Each report holds a complete model, so the GUI thread may cancel at any time and keep the last."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        last_step: int,
        get_step_rate: Callable[[], float],
        publish: Callable[[InteractiveRun, TrainingReport], object],
    ) -> None:
        self.model, self._dataset, self._last_step = resolve_epochs(model, dataset), dataset, last_step
        self._get_step_rate, self._publish = get_step_rate, publish
        self._ready = threading.Event()
        self._ready.set()
        self._gui_thread_time, self._gui_seconds = time.thread_time(), 0.0
        self._last_report = (time.perf_counter(), model.state.step)
        self._speed = 0.0
        self._checkpoints: deque[Model] = deque(maxlen=MAX_PENDING_CHECKPOINTS)

    def acknowledge(self) -> None:
        """The GUI thread calls this after handling each report. No other is sent before that."""
        previous, self._gui_thread_time = self._gui_thread_time, time.thread_time()
        self._gui_seconds = self._gui_thread_time - previous
        self._ready.set()

    def execute(self, progress: Progress) -> TrainingReport:
        """Train to the end. `progress` gets an activity only at the start and end, but may always cancel."""
        configure_malloc()
        quiet = False

        def report_progress(activity: str, fraction: float | None) -> None:
            progress("" if quiet else activity, fraction)

        remaining = self._last_step - self.model.state.step
        run = Run(self.model, self._dataset, steps=remaining, interactive=True, progress=report_progress)
        quiet, last_sent = True, -math.inf
        rate_limiter, snapshot_budget = RateLimiter(), TimeBudget(SNAPSHOT_TIME_FRACTION)
        self._last_report = (time.perf_counter(), run.step)
        parameter_count = self.model.network.graph.count_parameters()
        is_small = parameter_count <= MAX_SMALL_PARAMETER_COUNT
        is_large = parameter_count >= MIN_LARGE_MODEL_PARAMETERS
        while not run.finished:
            report_progress("", None)
            rate = resolve_step_rate(self._get_step_rate(), self.model, run.step)
            if rate == FULL_SPEED:
                run.advance()
                if is_small and run.measured_step == run.step:
                    self._checkpoints.append(run.snapshot())
            elif steps := rate_limiter.wait(rate):
                self._run_steps(run, steps, report_progress)
            interval = math.inf if rate == FULL_SPEED else self._gui_seconds / GUI_LOAD_FRACTION
            is_due = time.perf_counter() - last_sent >= min(interval, REPORT_INTERVAL_SECONDS)
            # A measurement has already made a snapshot. Publishing a large one avoids holding two copies.
            is_due = (is_due and snapshot_budget.is_due()) or (is_large and run.measured_step == run.step)
            if is_due and run.step > self._last_report[1] and self._ready.is_set():
                with snapshot_budget:
                    self._publish_report(run)
                last_sent = time.perf_counter()
        self._publish_report(run)
        quiet = False
        # A single step does not end a run, so the best weights must not replace its update.
        is_end = run.stop_reason is not None or run.step == compute_last_step(self.model)
        return self._build_report(run, run.finish(restore_best=is_end))

    def _run_steps(self, run: Run, steps: int, progress: Progress) -> None:
        """Run `steps` steps, or as many as fit in REPORT_INTERVAL_SECONDS."""
        end, deadline = run.step + steps, time.perf_counter() + REPORT_INTERVAL_SECONDS
        is_small = self.model.network.graph.count_parameters() <= MAX_SMALL_PARAMETER_COUNT
        while run.step < end and not run.finished and time.perf_counter() < deadline:
            progress("", None)
            keeps_step = is_small and run.step < DENSE_CHECKPOINT_STEPS
            run.advance(1 if keeps_step else end - run.step)
            if keeps_step:
                self._checkpoints.append(run.snapshot())

    def _publish_report(self, run: Run) -> None:
        (last_time, step), self._last_report = self._last_report, (time.perf_counter(), run.step)
        if run.step > step:
            speed = (run.step - step) / (self._last_report[0] - last_time)
            self._speed += (speed - self._speed) * (0.3 if self._speed else 1)
        self._ready.clear()
        self._publish(self, self._build_report(run, run.snapshot()))

    def _build_report(self, run: Run, model: Model) -> TrainingReport:
        checkpoints = tuple(self._checkpoints)
        self._checkpoints.clear()
        return TrainingReport(model, run.evaluation, self._speed, run.stop_reason, checkpoints)
