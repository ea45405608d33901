"""The time from a keystroke to a redrawn language model, and the peak memory of a long text.

    python benchmarks/keystrokes.py [MODEL]

It needs Linux and a display; `xvfb-run -s '-screen 0 1366x768x24'` gives it one.
"""

import argparse
import resource
import time
from collections import defaultdict

import numpy as np
from frames import time_frame, wait_until_idle
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

import visnet
from visnet.gui.frame_timer import ensure_frame_timer
from visnet.workspace.text_input import TextInputController

PROMPT, TYPED = "When John and Mary went to the store, Mary gave a", " bottle of milk to John and"
LONG_TOKEN_COUNTS = range(120, 129)


def time_text(window, text):
    """Until every job has ended, and the frame after that is painted."""
    started = time.perf_counter()
    window.workspace.get_controller(TextInputController).set_text(text)
    frame_timer = ensure_frame_timer(window).findChild(QTimer)
    while window.workspace.jobs.is_busy() or frame_timer.isActive():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    return time.perf_counter() - started + time_frame(lambda: None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="hf:openai-community/gpt2")
    window = visnet.show(parser.parse_args().model, block=False)
    window.resize(1366, 768)
    wait_until_idle(window)
    time_text(window, PROMPT)
    times = defaultdict(list)
    for end in range(1, len(TYPED) + 1):
        shape = window.workspace.network.graph.input_shape
        seconds = time_text(window, PROMPT + TYPED[:end])
        times["changes" if window.workspace.network.graph.input_shape == shape else "adds"].append(seconds)
    for kind, values in times.items():
        print(f"a key that {kind} a token: median {1000 * np.median(values):.0f} ms of {len(values)}")
    for count in LONG_TOKEN_COUNTS:
        time_text(window, "a" + " the" * (count - 1))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak at {window.workspace.network.graph.input_shape[0]} tokens: {peak_bytes / 1e9:.2f} GB")
    window.close_guards.clear()
    window.close()


if __name__ == "__main__":
    main()
