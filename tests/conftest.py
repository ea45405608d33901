import logging
import os
import threading
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

TIMEOUT_MS = 120_000  # The first test to need a kernel compiles it.


@pytest.fixture(autouse=True)
def isolated_state_directory(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VISNET_STATE", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def corpus():
    """The directory of real model and data files, which is not part of the project."""
    if "VISNET_CORPUS" not in os.environ:
        pytest.skip("VISNET_CORPUS is not set")
    return Path(os.environ["VISNET_CORPUS"])


@pytest.fixture
def cli(capsys):
    """Runs the command line, and returns its exit code, standard output and standard error."""
    from visnet.cli import main

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def to_valid_input():
    """Turns a test's random numbers into token ids, for a model that takes those."""

    def convert_values(model, values):
        tokenizer = model.tokenizer
        return (100 * np.abs(values)).astype(np.int64) % tokenizer.vocabulary_size if tokenizer else values

    return convert_values


@pytest.fixture
def have_same_weights():
    def compare_weights(one, other):
        pairs = zip(one.network.iter_tensors(), other.network.iter_tensors(), strict=True)
        return all(np.array_equal(first, second) for (*_, first), (*_, second) in pairs)

    return compare_weights


@pytest.fixture
def wait_until_idle(qtbot):
    """Waits until a window's background jobs have finished and their callbacks have run."""
    return lambda window: qtbot.waitUntil(lambda: not window.workspace.jobs.is_busy(), timeout=TIMEOUT_MS)


@pytest.fixture
def show_view(qtbot, wait_until_idle):
    """Chooses a view in a pane's view bar, and returns its widget once it displays its result."""
    from PySide6.QtCore import Qt

    from visnet.gui.main_area.area import MainArea

    def show_view(window, view_id, pane_index=0):
        area = window.findChild(MainArea)
        if pane_index >= len(area.view_ids):
            qtbot.mouseClick(area.panes[0].bar.split_button, Qt.MouseButton.LeftButton)
        area.refresh()
        bar = area.panes[pane_index].bar
        if (tab := bar.tabs[view_id]).isVisible():
            qtbot.mouseClick(tab, Qt.MouseButton.LeftButton)
        else:
            next(each for each in bar.more_button.menu().actions() if each.text() == tab.text()).trigger()
        wait_until_idle(window)
        area.refresh()
        qtbot.wait(1)  # Applies the new layout.
        return area.view_widgets[view_id]

    return show_view


@pytest.fixture
def open_window(qtbot, wait_until_idle, caplog):
    """Opens the real window on any MODEL and DATA. A crashed job or a leaked thread fails the test."""
    import visnet

    windows = []

    def open_window(model="iris", data=None):
        window = visnet.show(model, data=data, block=False)
        windows.append(window)
        qtbot.waitExposed(window)
        wait_until_idle(window)
        return window

    yield open_window
    for window in windows:
        window.close_guards.clear()
        window.close()
        window.deleteLater()
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith("visnet ")]
