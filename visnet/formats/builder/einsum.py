"""Einstein sums of one or two operands, as transpositions and one matrix product."""

import math
import string
from collections.abc import Sequence

from visnet.arrays import Array
from visnet.formats.builder.arithmetic import apply_dense
from visnet.formats.builder.attention import multiply_matrices
from visnet.formats.builder.graph import UnsupportedOpError
from visnet.formats.builder.tensor import SymbolicTensor


def apply_einsum(equation: str, operands: Sequence[SymbolicTensor | Array]) -> SymbolicTensor:
    terms, result = _parse_equation(equation, [len(each.shape) for each in operands])
    pairs = sorted(
        zip(terms, operands, strict=True), key=lambda pair: not isinstance(pair[1], SymbolicTensor)
    )
    match pairs:
        case [(term, SymbolicTensor() as x)] if sorted(term) == sorted(result):
            return x.transpose([term.index(letter) for letter in result])
        case [(left, SymbolicTensor() as x), (right, y)] if set(left) ^ set(right) <= set(result):
            sizes = dict(zip(left + right, x.shape + y.shape, strict=True))
            if x.shape == tuple(map(sizes.__getitem__, left)):
                return _contract_operands(x, y, left, right, result, sizes)
    raise UnsupportedOpError(f"with the equation {equation}")


def _parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with letters in place of an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        result = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    unused = "".join(letter for letter in string.ascii_letters if letter not in equation)
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    ellipsis = unused[: max(counts)]
    terms = [
        term.replace("...", ellipsis[len(ellipsis) - n :]) for term, n in zip(terms, counts, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedOpError(f"with the equation {equation}")
    return terms, result.replace("...", ellipsis)


def _contract_operands(
    x: SymbolicTensor, y: SymbolicTensor | Array, left: str, right: str, result: str, sizes: dict[str, int]
) -> SymbolicTensor:
    shared = [letter for letter in left if letter in right and letter in result]
    summed = [letter for letter in left if letter not in result]
    rows, columns = [each for each in left if each not in right], [each for each in right if each not in left]

    def count(letters: Sequence[str]) -> int:
        return math.prod(sizes[letter] for letter in letters)

    x = x.transpose([left.index(letter) for letter in (*shared, *rows, *summed)])
    y = y.transpose([right.index(letter) for letter in (*shared, *summed, *columns)])
    if isinstance(y, SymbolicTensor):
        z = multiply_matrices(
            x.reshape((count(shared), count(rows), -1)), y.reshape((count(shared), -1, count(columns)))
        )
    elif count(shared) == 1:
        z = apply_dense(x.reshape((*(sizes[each] for each in rows), -1)), y.reshape(count(summed), -1))
    else:
        raise UnsupportedOpError("with a batch of matrices")
    letters = [*shared, *rows, *columns]
    return z.reshape(sizes[each] for each in letters).transpose([letters.index(each) for each in result])
