"""The engine against PyTorch, TensorFlow and ONNX Runtime, side by side: python -m benchmarks.engine

Set MNIST to a directory of the four files to use that instead of a download, and TENSORFLOW_PYTHON to
an interpreter that has TensorFlow if this one does not.
"""

import argparse
import os

AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
NETWORKS = ["mnist-cnn", "lenet", "3x3-stack", "strided", "residual", "depthwise", "784-128-10", "iris"]
ROWS = [*NETWORKS, "lstm", "gru", "char-gpt", "sort-gpt", "gpt2", "predict", "random", "shares"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"any of: {' '.join(ROWS)}")
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 40), help="the range of random networks")
    parser.add_argument("--of", default="mnist-cnn", help="the network or seed to profile")
    parser.add_argument("--avx2", action="store_true", help="limit visnet and its peers to AVX2")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {' '.join(sorted(unknown))}")
    # Each library reads its limit when it is imported.
    os.environ.update(AVX2_ONLY if arguments.avx2 else {})
    if arguments.rows != ["shares"]:
        from benchmarks.engine.table import print_table

        # ONNX Runtime has no such limit, so a comparison with it would be unfair.
        skipped = {"shares", "predict", "gpt2"} if arguments.avx2 else {"shares"}
        print_table([row for row in arguments.rows if row not in skipped], range(*arguments.seeds))
    if "shares" in arguments.rows:
        from benchmarks.engine.kernel_profile import print_profile

        print_profile(arguments.of)


main()
