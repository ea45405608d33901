"""Parses a pickle into inert records. Nothing that it names is imported or called."""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from visnet.errors import require

MAX_INSTRUCTION_COUNT = 2_000_000

_INSTRUCTION_LIMIT_MESSAGE = (
    f"The file's pickle exceeds visnet's limit of {MAX_INSTRUCTION_COUNT:,} instructions. "
    "Save the model's state_dict alone."
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.arg and not opcode.stack_before and opcode.stack_after not in ([], [pickletools.anyobject])
}


@dataclass(frozen=True)
class PickledGlobal:
    """A class or function that the pickle names."""

    name: str


@dataclass(frozen=True, eq=False)
class PersistentId:
    """A reference to data outside the pickle."""

    key: Any


@dataclass(eq=False, repr=False)
class PickledObject:
    """A record of the call `name(*arguments)`, with the state and items that were added to its result."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None
    entries: dict[str, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def parse_pickle(
    stream: IO[bytes],
    references: list[PersistentId] | None = None,
    on_build: Callable[[PickledObject], None] | None = None,
) -> Any:
    """The next pickle in `stream` as plain containers and the classes above. Every dict key is text.

    Each reference to outside data is also added to `references`. `on_build` is called with each object that
    has received its state, and may read from `stream`.
    """
    interpreter = _PickleInterpreter()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        require(count < MAX_INSTRUCTION_COUNT, _INSTRUCTION_LIMIT_MESSAGE)
        interpreter.execute(opcode.name, argument)
        if references is not None and opcode.name == "BINPERSID":
            references.append(interpreter.stack[-1])
        if on_build and opcode.name == "BUILD":
            on_build(interpreter.stack[-1])
    return interpreter.stack.pop()


def get_entries(value: Any) -> dict[str, Any]:
    """The items of a dict or of an ordered one, which Python 2 made from a list of pairs."""
    if not isinstance(value, PickledObject):
        return value if isinstance(value, dict) else {}
    if value.name == "collections.OrderedDict" and value.arguments:
        return {_format_key(key): entry for key, entry in value.arguments[0]}
    return value.entries


class _PickleInterpreter:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def execute(self, instruction: str, argument: Any) -> None:
        stack = self.stack
        match instruction:
            case _ if instruction in _LITERALS:
                stack.append(argument)
            case _ if instruction in _CONSTANTS:
                stack.append(_CONSTANTS[instruction])
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "TUPLE" | "FROZENSET":
                stack.append(tuple(self._pop_values()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_values(int(instruction[-1]))))
            case "EMPTY_LIST" | "EMPTY_SET" | "LIST":
                stack.append(self._pop_values() if instruction == "LIST" else [])
            case "EMPTY_DICT" | "DICT":
                stack.append(_to_dict(self._pop_values()) if instruction == "DICT" else {})
            case "APPEND" | "APPENDS" | "ADDITEMS":
                added = self._pop_values(1 if instruction == "APPEND" else None)
                (stack[-1].elements if isinstance(stack[-1], PickledObject) else stack[-1]).extend(added)
            case "SETITEM" | "SETITEMS":
                pairs = _to_dict(self._pop_values(2 if instruction == "SETITEM" else None))
                (stack[-1].entries if isinstance(stack[-1], PickledObject) else stack[-1]).update(pairs)
            case "GLOBAL":
                stack.append(PickledGlobal(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(PickledGlobal(".".join(part[:200] for part in self._pop_values(2))))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                constructor, arguments, *_ = self._pop_values(3 if instruction == "NEWOBJ_EX" else 2)
                stack.append(_create_object(constructor, arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case "BINPERSID":
                stack.append(PersistentId(stack.pop()))
            case "POP" | "POP_MARK":
                self._pop_values(1 if instruction == "POP" else None)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"the pickle instruction {instruction} is not supported")

    def _pop_values(self, count: int | None = None) -> list[Any]:
        """The top `count` values, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        values = self.stack[start:]
        del self.stack[start:]
        return values


def _create_object(constructor: Any, arguments: Any) -> PickledObject:
    # The legacy format sends a module's source along with its class.
    if isinstance(constructor, PersistentId):
        constructor = constructor.key[1]
    if not isinstance(arguments, tuple):
        raise ValueError("a call in its pickle has no arguments")
    return PickledObject(constructor.name, arguments)


def _to_dict(values: list[Any]) -> dict[str, Any]:
    return {_format_key(key): value for key, value in zip(values[::2], values[1::2], strict=True)}


def _format_key(key: Any) -> str:
    # Hashing a deeply nested tuple would overflow the C stack.
    return str(key) if isinstance(key, str | int | float) else "?"
