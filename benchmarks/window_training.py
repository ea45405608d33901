"""Training with the window open, against the same run without it.

    python benchmarks/window_training.py mnist-cnn --data DIRECTORY --seconds 5
    python benchmarks/window_training.py mnist-cnn --data DIRECTORY --minutes 20

The second trains in the window alone, and prints the memory in use over time. Both need a display;
`xvfb-run -s '-screen 0 1600x900x24'` gives them one. Peak memory is read as Linux and macOS report it.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise

import numpy as np
import psutil
from PySide6.QtCore import QEventLoop, Qt, QTimer

import visnet
from visnet.analysis.view_state import ViewState
from visnet.training.interactive import FULL_SPEED
from visnet.training.run import Run, reinitialize_model
from visnet.workspace.changes import ChangeReason
from visnet.workspace.training import TrainingController
from visnet.workspace.view_state import ViewStateController

WARM_UP_SECONDS, FRAME_MS = 0.7, 16
MEMORY_SAMPLE_COUNT = 20


def wait(seconds):
    loop = QEventLoop()
    timer = QTimer(loop, singleShot=True, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(loop.quit)
    timer.start(round(1000 * seconds))
    loop.exec()


def wait_until(condition):
    while not condition():
        wait(0.001)


def time_without_window(model, dataset, seconds):
    """Steps per second, including periodic evaluation, as in `visnet train`."""
    run = Run(model, dataset)

    def advance_for(duration):
        first, started = run.step, time.perf_counter()
        while time.perf_counter() - started < duration:
            run.advance()
        return (run.step - first) / (time.perf_counter() - started)

    advance_for(WARM_UP_SECONDS)
    return advance_for(seconds)


def start_training(window, model):
    trainer = window.workspace.get_controller(TrainingController)
    window.workspace.set_model_without_undo(model, ChangeReason.EDIT)
    trainer.step_rate.set(FULL_SPEED)
    trainer.train()
    wait_until(lambda: trainer.status.value == "running")


def time_in_window(window, model, seconds):
    """Steps per second, the gaps between the ticks of a frame timer, and how long Stop takes."""
    workspace, updates, ticks = window.workspace, [], []
    start_training(window, model)
    wait(WARM_UP_SECONDS)
    timer = QTimer(window, interval=FRAME_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: ticks.append(time.perf_counter()))
    timer.start()
    connection = workspace.model.changed.connect(
        lambda new: updates.append((time.perf_counter(), new.state.step))
    )
    wait(seconds)
    workspace.model.changed.disconnect(connection)
    timer.stop()
    pressed = time.perf_counter()
    window.bound_actions["Stop"].trigger()
    wait_until(lambda: not workspace.jobs.is_busy("train"))
    stop_seconds = time.perf_counter() - pressed
    window.panels["Training"].hide()  # Or it would go on to test every sample, beside the next timing.
    workspace.get_controller(ViewStateController).restore_views(ViewState())  # So would the curves.
    wait_until(lambda: not workspace.jobs.is_busy())
    (started, first), *_, (ended, last) = updates
    return (
        (last - first) / (ended - started),
        [b - a for a, b in pairwise(ticks)],
        stop_seconds,
        len(updates) / seconds,
    )


def get_peak_megabytes():
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


def compare_speeds(window, model, seconds, rounds):
    ratios, gaps, stops = [], [], []
    for _ in range(rounds):
        speed, frames, stop_seconds, updates = time_in_window(window, model, seconds)
        headless_speed = time_without_window(model, window.workspace.dataset.value, seconds)
        print(
            f"{speed:,.0f} steps/s in the window, redrawn {updates:.1f} times a second; "
            f"{headless_speed:,.0f} without"
        )
        ratios.append(speed / headless_speed)
        gaps += frames
        stops.append(stop_seconds)
    median, slow = 1000 * np.percentile(gaps, [50, 99])
    print(f"Speed with the window open: {statistics.median(ratios):.0%}")
    print(f"Between frames: median {median:.0f} ms, 99th percentile {slow:.0f} ms")
    print(f"Stop, until the worker has ended: at most {1000 * max(stops):.0f} ms")


def monitor_memory(window, model, minutes):
    start_training(window, model)
    print("minute       step  memory MB  peak MB")
    for index in range(1, MEMORY_SAMPLE_COUNT + 1):
        wait(60 * minutes / MEMORY_SAMPLE_COUNT)
        assert window.workspace.get_controller(TrainingController).active, (
            window.workspace.notification.value.text
        )
        step, memory = window.workspace.model.value.state.step, psutil.Process().memory_info().rss / 1e6
        minute = minutes * index / MEMORY_SAMPLE_COUNT
        print(f"{minute:6.2f} {step:10,} {memory:10.0f} {get_peak_megabytes():8.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--data")
    parser.add_argument("--seconds", type=float, default=5, help="of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minutes", type=float, help="monitor memory for this long instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as state:
        os.environ["VISNET_STATE"] = state  # Leaves the user's layout and unsaved work alone.
        window = visnet.show(arguments.model, data=arguments.data, block=False)
        window.resize(1600, 900)
        wait_until(lambda: not window.workspace.jobs.is_busy())
        model = reinitialize_model(window.workspace.model.value)
        model = replace(model, recipe=replace(model.recipe, steps=10**9))
        if arguments.minutes:
            monitor_memory(window, model, arguments.minutes)
        else:
            compare_speeds(window, model, arguments.seconds, arguments.rounds)
        window.close_guards.clear()
        window.close()


if __name__ == "__main__":
    main()
