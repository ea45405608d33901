"""Applying keyword arguments to a Recipe or to DataOptions."""

from dataclasses import fields, replace
from typing import Any, Literal, get_args, get_origin

from visnet.data.options import DataOptions
from visnet.errors import require
from visnet.model.recipe import Recipe


def apply_settings[Settings: (Recipe, DataOptions)](settings: Settings, changes: dict[str, Any]) -> Settings:
    field_types = {field.name: field.type for field in fields(settings)}
    for name, value in changes.items():
        require(
            name in field_types, f"There is no setting called {name}. There are: {', '.join(field_types)}."
        )
        choices: list[str] = _list_literal_values(field_types[name])
        is_choice = bool(choices) and (isinstance(value, str) or name != "class_weights")
        require(not is_choice or value in (*choices, None), f"{name} must be one of: {', '.join(choices)}.")
    return replace(settings, **changes)


def _list_literal_values(annotation: object) -> list[str]:
    """The values of all Literal types in `annotation`."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for part in get_args(annotation) for word in _list_literal_values(part)]
