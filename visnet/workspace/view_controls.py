"""Declarations of a view's own controls. Each sets one key of `ViewInput.options`.

`resolve_value` replaces an invalid stored value, such as one of another model, with the default.
`parse_value` rejects an invalid value that the user gave for an export.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from visnet.analysis.view_input import ViewInput
from visnet.analysis.view_state import OptionValue
from visnet.errors import require


@dataclass(frozen=True)
class Choice:
    """A combo box, which is hidden while it has fewer than two entries. The default is `default`."""

    key: str
    title: str
    choices: tuple[str, ...] | Callable[[ViewInput], Sequence[str]]
    """A function can read the options of the controls that precede this one."""
    tooltip: str = ""
    default: str | None = None
    """None selects the first entry."""

    def list_choices(self, view_input: ViewInput) -> list[str]:
        return list(self.choices(view_input) if callable(self.choices) else self.choices)

    def resolve_value(self, view_input: ViewInput) -> OptionValue:
        choices, value = self.list_choices(view_input), str(view_input.options.get(self.key))
        return value if value in choices else self.default or next(iter(choices), "")

    def parse_value(self, text: str, view_input: ViewInput) -> OptionValue:
        choices = {choice.casefold(): choice for choice in self.list_choices(view_input)}
        expected = ", ".join(choices.values())
        require(text.casefold() in choices, f"The option {self.key}={text} must be one of: {expected}.")
        return text if text in self.list_choices(view_input) else choices[text.casefold()]


@dataclass(frozen=True)
class Toggle:
    """A check box."""

    key: str
    title: str
    default: bool = False
    tooltip: str = ""
    is_visible: Callable[[ViewInput], bool] = lambda _: True

    def resolve_value(self, view_input: ViewInput) -> OptionValue:
        value = view_input.options.get(self.key)
        return value if isinstance(value, bool) else self.default

    def parse_value(self, text: str, view_input: ViewInput) -> OptionValue:
        require(text.lower() in ("true", "false"), f"The option {self.key}={text} must be true or false.")
        return text.lower() == "true"


@dataclass(frozen=True)
class Slider:
    """An integer from `minimum` to `maximum`. The default is `minimum` unless given."""

    key: str
    title: str
    minimum: int
    maximum: int | Callable[[ViewInput], int]
    default: int | None = None
    tooltip: str = ""
    is_visible: Callable[[ViewInput], bool] = lambda _: True

    def get_maximum(self, view_input: ViewInput) -> int:
        return self.maximum(view_input) if callable(self.maximum) else self.maximum

    def resolve_value(self, view_input: ViewInput) -> OptionValue:
        value = view_input.options.get(self.key, self.default)
        if not isinstance(value, int):
            return self.minimum
        return max(self.minimum, min(value, self.get_maximum(view_input)))

    def parse_value(self, text: str, view_input: ViewInput) -> OptionValue:
        maximum = self.get_maximum(view_input)
        require(
            re.fullmatch(r"-?\d{1,18}", text) is not None and self.minimum <= int(text) <= maximum,
            f"The option {self.key}={text} must be an integer from {self.minimum} to {maximum}.",
        )
        return int(text)


@dataclass(frozen=True)
class Text:
    """A line of text, which the view validates."""

    key: str
    title: str
    placeholder: str = ""
    """What an empty text stands for."""
    tooltip: str = ""
    get_default: Callable[[ViewInput], str] = lambda _: ""
    is_long: bool = False
    """Whether it has a row of its own."""

    def resolve_value(self, view_input: ViewInput) -> OptionValue:
        return str(view_input.options.get(self.key, "")) or self.get_default(view_input)

    def parse_value(self, text: str, view_input: ViewInput) -> OptionValue:
        return text


Control = Choice | Toggle | Slider | Text
