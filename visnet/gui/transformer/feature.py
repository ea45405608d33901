"""The keyboard and menu actions of the Transformer view."""

from functools import partial

from visnet.gui.actions import Action
from visnet.gui.main_window import MainWindow
from visnet.workspace.transformer import TransformerNavigator


def install(window: MainWindow) -> None:
    navigator = window.workspace.get_controller(TransformerNavigator)
    create_action = partial(Action, is_enabled=lambda: navigator.is_available)
    actions = [
        create_action(
            "Level Down", navigator.go_down, "From all blocks to one block, and to one head", ("D",)
        ),
        create_action("Level Up", navigator.go_up, "From a head to its block, and to all blocks", ("U",)),
    ]
    for key, shortcut in (("block", "L"), ("head", "H"), ("token", "T")):
        for title, offset, keys in (("Next", 1, shortcut), ("Previous", -1, f"Shift+{shortcut}")):
            move = partial(navigator.move_index, key, offset)
            actions.append(create_action(f"{title} {key.title()}", move, shortcuts=(keys,)))
    window.add_actions("Network/Transformer", 5, *actions)
    menu_action = window.menus["Network/Transformer"].menuAction()
    window.menus["Network"].aboutToShow.connect(lambda: menu_action.setVisible(navigator.is_available))
