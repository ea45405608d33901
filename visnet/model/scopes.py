"""Scopes: dotted paths, such as `encoder.3.attention`, of the modules that contain a layer."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

MAX_SCOPE_LENGTH = 500


def infer_scopes(module_paths: Sequence[str | None]) -> list[str]:
    """The scope of each layer, given the path of the module that computes it, or None if that is unknown.

    A module that contains no other, such as a Linear, is a layer and not a scope.
    """
    paths = [path if path is None or len(path) <= MAX_SCOPE_LENGTH else None for path in module_paths]
    containers = {ancestor for path in set(paths) if path for ancestor in _iterate_ancestors(path)}
    return fill_scopes(
        [path if not path or path in containers else path.rpartition(".")[0] for path in paths]
    )


def fill_scopes(scopes: Sequence[str | None]) -> list[str]:
    """Replace each None by the innermost scope that contains the nearest known scopes on both sides."""
    preceding, following = _propagate_scopes(scopes), _propagate_scopes(scopes[::-1])[::-1]
    return list(map(find_common_scope, preceding, following, strict=True))


def list_scope_path(scope: str) -> list[str]:
    """`scope` and the scopes that contain it, outermost first: `a`, `a.b`, `a.b.c`."""
    return [*_iterate_ancestors(scope)][::-1] + [scope] * bool(scope)


def _propagate_scopes(scopes: Sequence[str | None]) -> list[str]:
    return list(accumulate(scopes, lambda last, scope: last if scope is None else scope, initial=""))[1:]


def find_common_scope(first: str, second: str) -> str:
    pairs = zip(first.split("."), second.split("."), strict=False)
    return ".".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _iterate_ancestors(path: str) -> Iterator[str]:
    while path := path.rpartition(".")[0]:
        yield path
