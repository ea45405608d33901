"""Runs valid networks with extreme settings between guard pages: python -m tests.engine.guarded FIRST LAST

Each array is adjacent to an inaccessible page, alternately at its start and its end, so an out-of-bounds
access ends the process. Its tail padding, which kernels may read but not write, holds NaN: a write is
detected afterwards, and a wrongly used value makes the result NaN.
"""

import ctypes
import math
import mmap
import sys
from unittest.mock import patch

import numpy as np

from tests.engine.cases import build_network, draw_normal
from visnet.errors import VisnetError
from visnet.kernels import memory
from visnet.model.engine import Trainer, predict, record
from visnet.model.engine.decoder import Decoder, supports_decoding
from visnet.model.recipe import Recipe

PAGE, NO_ACCESS, NAN_BYTE = mmap.PAGESIZE, 0, 0xFF
MAX_INT32 = 2**31 - 1
protect = ctypes.CDLL(None).mprotect


class GuardedAllocator:
    def __init__(self):
        self.at_end, self.margins = False, []
        original_offsets = memory.compute_offsets

        def compute_offsets(*view):
            table = original_offsets(*view)
            copy = self.allocate(table.shape, table.dtype, tail_padding=0)
            copy[...] = table
            return copy

        for name, original, guarded in [
            ("allocate", memory.allocate, self.allocate),
            ("compute_offsets", original_offsets, compute_offsets),
        ]:
            for module in [each for key, each in sys.modules.items() if key.startswith("visnet.")]:
                if getattr(module, name, None) is original:
                    setattr(module, name, guarded)

    def allocate(self, shape, dtype=np.float32, tail_padding=memory.TAIL_PADDING_BYTES):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        capacity = math.ceil((size + tail_padding) / PAGE) * PAGE
        pages = np.frombuffer(mmap.mmap(-1, capacity + 2 * PAGE), np.uint8)
        for guard_offset in (0, PAGE + capacity):
            address = ctypes.c_void_p(pages.ctypes.data + guard_offset)
            assert protect(address, ctypes.c_size_t(PAGE), NO_ACCESS) == 0
        inside, start = pages[PAGE:-PAGE], (capacity - size - tail_padding) * self.at_end
        for margin in (inside[:start], inside[start + size :]):
            margin[...] = NAN_BYTE
            self.margins.append(margin)
        return inside[start : start + size].view(dtype).reshape(shape)

    def assert_margins_intact(self):
        assert all((margin == NAN_BYTE).all() for margin in self.margins), "A kernel wrote outside its array."
        self.margins.clear()


def generate_extreme_architecture(rng):
    """Architecture text with settings up to the largest that parse. Many results are invalid."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def draw_pair(*choices):
        return f"{pick(*choices)}x{pick(*choices)}"

    def draw_integers(*choices):
        return ",".join(str(pick(*choices)) for _ in range(3))

    def draw_padding():
        return pick(
            "same", "same", "valid", f"pad={draw_integers(0, 0, 1, 2, 9)},{pick(0, 1, 1, 40, MAX_INT32)}"
        )

    def draw_layer():
        width, stride = pick(1, 2, 6, 15, 17, 33, 65), f"stride {draw_pair(1, 1, 1, 2, 3, 50, MAX_INT32)}"
        dilation, kernel_size = f"dilation {draw_pair(1, 1, 1, 2, 11, 11, MAX_INT32)}", pick(2, 3, 3, 5, 7)
        return pick(
            f"conv {width} {draw_pair(1, 2, 3, 8)} {draw_padding()} {stride} {dilation} "
            f"groups {pick(1, 1, 2, 3)} tanh",
            f"conv {width} 1x1 | conv {width} {draw_pair(1, 3, 4)} {draw_padding()} {stride} {dilation} "
            f"groups {width}",
            f"conv {width} 1x1 | conv {pick(7, 17, 70)} {kernel_size}x{kernel_size} {draw_padding()} relu",
            f"{pick('maxpool', 'avgpool')} {draw_pair(1, 2, 3, 10)} {draw_padding()} {stride}",
            f"pad {draw_integers(0, 1, 5)} {draw_integers(0, 2)} | transpose {pick('2,0,1', '1,0,2')}",
            f"slice {draw_integers(0, 0, -1, -MAX_INT32)} {draw_integers(MAX_INT32, 3, 99)} "
            f"step {draw_integers(1, 2, MAX_INT32)}",
            f"dense {width} softmax | upsample {draw_pair(1, 2)}",
            f"convtranspose {width} {draw_pair(1, 2, 3, 8)} {draw_padding()} {stride} {dilation} "
            f"groups {pick(1, 1, 2, 3)}",
            f"dense {width} | resize {draw_pair(1, 3, 19)} {pick('bilinear', 'bicubic', 'nearest', 'area')} "
            f"align {pick('centers', 'corners', 'origin')} {pick('', 'antialias inside')}",
            f"groupnorm {pick('', 1, 3)} | responsenorm {pick(1, 2, 255)} | scale | function sin",
            f"reduce {pick('mean', 'max', 'argmin', 'logsumexp')} axes {pick(0, 2, '0,1', '0,2')} keep",
            "batchnorm relu | dropout 0.2",
            f"reshape -1x{pick(1, 2, 3)} | {pick('rnn', 'lstm', 'gru', 'gru resetbefore')} {width} twobias "
            f"{pick('', 'reverse')} {pick('', 'padding 0', 'padding 0 zeropadded')} | reshape -1x1x{width}",
            f"dense {width} | concat axis {pick(0, 1, 2)} from input input",
        )

    head = pick(
        "globalmaxpool", "globalavgpool", f"flatten | dense {pick(1, 129, 300)} {pick('relu', 'tanh')}"
    )
    image = f"input = input {draw_pair(1, 2, 5, 14, 17)}x{pick(1, 3, 6, 18)}"
    return " | ".join(
        [image, *(draw_layer() for _ in range(pick(1, 2))), head, f"dense {pick(2, 3, 17)} softmax"]
    )


def run_network(network, rng):
    batch_size, thread_count = int(rng.choice([1, 2, 5, 18, 35])), int(rng.choice([1, 2, 3, 7]))
    inputs, classes = draw_normal(batch_size + 1, *network.graph.input_shape), np.arange(batch_size + 1) % 2
    trainer = Trainer(network, inputs, classes, Recipe(batch=batch_size), thread_count=thread_count)
    results = [trainer.run(5).loss, *(tensor for _, _, tensor in trainer.snapshot_network().iter_tensors())]
    gradients = record(network, inputs[0], target=1, thread_count=thread_count).gradients
    results += gradients.before.values()
    results += [tensor for tensors in gradients.weights.values() for tensor in tensors.values()]
    results.append(predict(network, inputs, thread_count=thread_count))
    assert all(np.isfinite(each).all() for each in results), "A value from outside an array was used."


def generate_token_architecture(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    heads, vocabulary_size, length = pick(1, 2, 4), pick(2, 17, 1300), pick(1, 2, 9, 17, 35)
    width, padding = heads * pick(2, 6, 18, 34), pick("", "padding 0")
    settings = pick(
        "causal",
        "causal keyheads 1 rotary gated rms",
        f"{padding} postnorm dropout 0.1",
        "rotary interleaved",
    )
    return (
        f"input T={length} int | e = embedding {vocabulary_size} {width}"
        f" | {pick('positions 35', 'sinusoidal')} {padding and 'padding 0 from e input'}"
        f" | transformer {width} heads {heads} mlp {pick(1, 300)} {settings}"
        f" | unembedding {vocabulary_size} tied to e"
    )


def run_token_network(network, rng):
    """With ids that the boundary would refuse, because the kernels must check them too."""
    batch_size, thread_count = int(rng.choice([1, 5])), int(rng.choice([1, 3]))
    length, vocabulary_size = network.graph.output_shape
    choices = [0, 1, vocabulary_size - 1, vocabulary_size, -1, -0.5, 2**24, 3e38, math.inf, math.nan]
    ids, targets = (
        rng.choice(choices, (batch_size + 1, length)),
        rng.integers(-1, vocabulary_size, (batch_size + 1, length)),
    )
    with patch("visnet.model.samples.validate_integers"):
        trainer = Trainer(network, ids, targets, Recipe(batch=batch_size), thread_count=thread_count)
        results = [trainer.run(3).loss, *trainer.snapshot_network().parameters.values()]
        results += record(network, ids[0], target=targets[0], dropout_seed=1).gradients.before.values()
        results.append(predict(network, ids, thread_count=thread_count))
    if supports_decoding(network.graph):
        decoder = Decoder(network, length, thread_count=thread_count)
        results += [decoder.predict_last(np.ones(count, int)) for count in (max(1, length - 1), length)]
    assert all(np.isfinite(each).all() for each in results), "A value from outside an array was used."


def main(first, last):
    allocator, run_count = GuardedAllocator(), 0
    for seed in range(first, last):
        rng, allocator.at_end = np.random.default_rng(seed), seed % 2
        has_tokens = seed % 7 == 6
        text = generate_token_architecture(rng) if has_tokens else generate_extreme_architecture(rng)
        print(seed, text, flush=True)
        try:
            network = build_network(text)
        except VisnetError:
            continue
        (run_token_network if has_tokens else run_network)(network, rng)
        allocator.assert_margins_intact()
        run_count += 1
    print("ran", run_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
