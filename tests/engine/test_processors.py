"""Other processors have narrower vectors and other tiles, and get the same numbers."""

import pytest

from tests.engine.processes import read_output, start_python
from visnet.kernels.jit.target import get_processor

AGAINST_PYTORCH = """
from tests.engine.test_against_pytorch import test_training_steps_with_a_short_last_batch as train
from visnet.kernels.jit.target import Processor, get_processor
Processor.register_count = {registers}
train(
    "input 14x13x3 | conv 21 3x3 stride 2 pad=7 tanh | conv 37 5x5 same relu | maxpool 2"
    " | conv 37 3x3 same groups 37 nobias | batchnorm | flatten | dense 43 relu | dense 6",
    batch_size=17,
    thread_count=3,
)
print(get_processor().lanes)
"""


def test_the_generic_target_with_the_tiles_of_neon():
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_THREADING_LAYER": "workqueue"}
    assert read_output(start_python(AGAINST_PYTORCH.format(registers=32), **settings)) == "4\n"


@pytest.mark.skipif(get_processor().lanes < 16, reason="The other tests run on this, or it cannot run here.")
def test_avx2():
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    assert read_output(start_python(AGAINST_PYTORCH.format(registers=16), **settings)) == "8\n"


ATTENTION = """
from tests.engine.test_transformer_ops import test_recorded_values_and_gradients as check
from visnet.kernels.jit.target import Processor
Processor.lanes, Processor.register_count = {lanes}, 32
check("input 37x74 | x = layernorm frozen | attention 2 causal from x x x")
check("input 19x270 | dense 130 nobias frozen")
"""


@pytest.mark.parametrize("lanes", [4, 16])
def test_attention_with_the_vectors_of_neon_and_avx512(lanes):
    """LLVM splits a vector that is wider than the processor's."""
    assert read_output(start_python(ATTENTION.format(lanes=lanes))) == ""
