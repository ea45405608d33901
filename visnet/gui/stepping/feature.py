"""The Step menu, and its part of the toolbar."""

from functools import partial

from visnet.explanation.steps import Granularity
from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.gui.stepping.arrow_keys import ArrowKeyFilter
from visnet.gui.stepping.direction_switch import DirectionSwitch
from visnet.gui.stepping.player import Player
from visnet.gui.stepping.scrubber import Scrubber
from visnet.workspace.stepper import SPEEDS, Stepper


def install(window: MainWindow) -> None:
    stepper, selection = window.workspace.get_controller(Stepper), window.workspace.selection

    def is_stepping() -> bool:
        return stepper.step is not None

    def run_to_selection() -> None:
        if selection.value:
            stepper.run_to(selection.value)

    forward, back, play = window.add_actions(
        "Step",
        10,
        Action("Step Forward", stepper.step_forward, shortcuts=("Right", "PgDown"), icon="caret-right"),
        Action("Step Back", stepper.step_back, shortcuts=("Left", "PgUp"), icon="caret-left"),
        Action(
            "Play",
            stepper.toggle_playback,
            "Play or pause",
            ("Space",),
            "play",
            is_checked=lambda: stepper.playing,
        ),
    )
    into, _, out, _ = window.add_actions(
        "Step",
        20,
        Action(
            "Step Into",
            lambda: stepper.step_into(selection.value),
            "Step into: from layer to channel, node and term",
            ("Down",),
            "arrow-elbow-down-right",
        ),
        Action("Step Over", stepper.step_over, "Finish the layer in one step", ("Shift+Right",)),
        Action(
            "Step Out",
            stepper.step_out,
            "Step out: back to larger steps",
            ("Up",),
            "arrow-elbow-left-up",
            is_stepping,
        ),
        Action(
            "Run to Selection",
            run_to_selection,
            "Go to the step that computes it",
            ("F4",),
            is_enabled=lambda: selection.value is not None,
            applies_to_selection=True,
        ),
    )
    start, end = window.add_actions(
        "Step",
        30,
        Action("Go to Start", stepper.go_to_start, shortcuts=("Home",), icon="skip-back"),
        Action("Go to End", stepper.go_to_end, shortcuts=("End",), icon="skip-forward"),
    )
    granularities = {"Automatic": None} | {
        "Neuron" if each is Granularity.NODE else each.name.capitalize(): each for each in Granularity
    }
    window.add_actions(
        "Step/Step By",
        40,
        *(
            Action(
                title,
                partial(stepper.set_granularity, granularity),
                is_checked=partial(_has_granularity, stepper, granularity),
            )
            for title, granularity in granularities.items()
        ),
    )
    window.add_actions(
        "Step",
        40,
        Action(
            "Faster",
            partial(stepper.change_speed, 1),
            shortcuts=("]",),
            is_enabled=lambda: stepper.speed < SPEEDS[-1],
        ),
        Action(
            "Slower",
            partial(stepper.change_speed, -1),
            shortcuts=("[",),
            is_enabled=lambda: stepper.speed > SPEEDS[0],
        ),
    )
    player = Player(window, play)
    ArrowKeyFilter(window)
    if window.focusWidget() is None:
        window.setFocus()  # Or Qt focuses the first field, which would consume the arrow keys.
    window.add_tools(30, DirectionSwitch(window), start, back, play, forward, end, into, out)
    window.add_tools(40, Scrubber(window), player.speed)


def _has_granularity(stepper: Stepper, granularity: Granularity | None) -> bool:
    return stepper.granularity is granularity
