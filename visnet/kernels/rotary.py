"""Rotary position embedding: each pair of a head's features is rotated by its position's angle."""

from visnet.arrays import Array, Floats
from visnet.kernels.jit.dsl import Pointer, StaticInt, native
from visnet.kernels.plan import Plan


@native
def _rotate_pairs(
    is_interleaved: int,
    size: tuple[int, int, int, int],
    out: Pointer,
    x: Pointer,
    table: Pointer,
    first_position: Pointer,
) -> None:
    sample_count, length, head_count, pair_count = size
    step, gap = (2, 1) if is_interleaved else (1, pair_count)
    for row in range(sample_count * length):
        cosines = table + (first_position[0] + row % length) * 2 * pair_count
        sines = cosines + pair_count
        for head in range(row * head_count, (row + 1) * head_count):
            source, target = x + head * 2 * pair_count, out + head * 2 * pair_count
            for pair in range(pair_count):
                first, second = source[pair * step], source[pair * step + gap]
                target[pair * step] = first * cosines[pair] - second * sines[pair]
                target[pair * step + gap] = first * sines[pair] + second * cosines[pair]


def rotate_pairs(
    plan: Plan, out: Floats, x: Floats, table: Floats, first_position: Array, is_interleaved: bool
) -> None:
    """`x` is [sample, time, features]. `table` is [position, (cos, sin), pair], from position 0."""
    (sample_count, length, width), pair_count = x.shape, table.shape[-1]
    if out.shape != x.shape or width % (2 * pair_count) or len(table) < length:
        raise ValueError(f"Cannot rotate {x.shape} by {table.shape} into {out.shape}")
    size = sample_count, length, width // (2 * pair_count), pair_count
    plan.emit_call(_rotate_pairs, StaticInt(is_interleaved), size, out, x, table, first_position)
