"""How long each weights-only format takes to open, for LeNet and for as many weights as ResNet-50 has.

python -m benchmarks.opening [--only zip safetensors ...]

`propose` is the time to a proposed architecture, and `open` to a model under a given one. `peer` is the
format's standard reader, which stops at the tensors. Each is the best of three, with the file in the disk
cache.

`directory` opens GPT-2 and ResNet-50, with random weights, as transformers saves them. Its peer is
`from_pretrained`, which may leave the weights mapped and unread.
"""

import argparse
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers
from torch import nn

import visnet
from tests.formats.weights.samples import write_checkpoint
from visnet.formats.open import MissingArchitectureError

State = dict[str, torch.Tensor]


def build_lenet() -> State:
    layers = [
        nn.Conv2d(1, 6, 5),
        nn.Conv2d(6, 16, 5),
        nn.Linear(400, 120),
        nn.Linear(120, 84),
        nn.Linear(84, 10),
    ]
    return nn.Sequential(*layers).state_dict()


def build_resnet50() -> State:
    """With torchvision's names."""
    layers: dict[str, nn.Module] = {}

    def add(conv: str, norm: str, channels: int, filters: int, kernel: int) -> None:
        layers[conv], layers[norm] = nn.Conv2d(channels, filters, kernel, bias=False), nn.BatchNorm2d(filters)

    add("conv1", "bn1", 3, channels := 64, 7)
    for stage, units in enumerate((3, 4, 6, 3)):
        width = 64 << stage
        for unit in (f"layer{stage + 1}.{number}" for number in range(units)):
            for index, sizes in enumerate(
                [(channels, width, 1), (width, width, 3), (width, 4 * width, 1)], 1
            ):
                add(f"{unit}.conv{index}", f"{unit}.bn{index}", *sizes)
            if channels != 4 * width:
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", channels, 4 * width, 1)
            channels = 4 * width
    layers["fc"] = nn.Linear(channels, 1000)
    return {
        f"{name}.{key}": each for name, layer in layers.items() for key, each in layer.state_dict().items()
    }


def write_weights(kind: str, state: State, path: Path) -> tuple[Path, Callable[[], object] | None]:
    """The file to open, and the peer's way of reading it."""
    arrays = {name: tensor.numpy() for name, tensor in state.items()}
    if kind in ("zip", "legacy"):
        torch.save(state, path, _use_new_zipfile_serialization=kind == "zip")
        return path, partial(torch.load, path)
    if kind == "safetensors":
        safetensors.torch.save_file(state, path)
        return path, lambda: safetensors.torch.load(path.read_bytes())
    if kind == "npz":
        np.savez(path := path.with_suffix(".npz"), **arrays)
        return path, lambda: dict(np.load(path))
    if kind == "tensorflow":
        transposed = {
            name: each.transpose(2, 3, 1, 0) if each.ndim == 4 else each.T for name, each in arrays.items()
        }
        return write_checkpoint(path, transposed), None
    lines = [f"{number:.8f}\n" for number in np.random.default_rng(0).standard_normal(1000)]
    path.write_text("".join(lines) * (sum(each.size for each in arrays.values()) // 1000))
    return path, partial(np.loadtxt, path, np.float32)


def propose_architecture(path: Path) -> str | None:
    try:
        visnet.load(path)
    except MissingArchitectureError as error:
        return error.proposal and error.proposal.to_text()
    return None


def format_best_time(function: Callable[[], object] | None) -> str:
    return f"{1000 * min(timeit.repeat(function, number=1, repeat=3)):,.1f}" if function else "-"


def time_directories() -> Iterator[tuple[str, ...]]:
    transformers.logging.disable_progress_bar()
    for size, model_class, config in (
        ("GPT-2", transformers.GPT2LMHeadModel, transformers.GPT2Config()),
        ("ResNet-50", transformers.ResNetForImageClassification, transformers.ResNetConfig(num_labels=1000)),
    ):
        with tempfile.TemporaryDirectory() as directory:
            model_class(config).save_pretrained(directory)
            functions = None, partial(visnet.load, directory), partial(model_class.from_pretrained, directory)
            yield "directory", size, *map(format_best_time, functions)


def main() -> None:
    kinds = ["zip", "legacy", "safetensors", "npz", "tensorflow", "text", "directory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=kinds, default=kinds)
    selected = parser.parse_args().only
    row = "{:12}{:10}{:>12}{:>12}{:>12}".format
    print(row("format", "size", "propose ms", "open ms", "peer ms"))
    for size, state in (("LeNet", build_lenet()), ("ResNet-50", build_resnet50())):
        thousands = sum(tensor.numel() for tensor in state.values()) // 1000
        for kind in (each for each in selected if each != "directory"):
            with tempfile.TemporaryDirectory() as directory:
                path, peer = write_weights(kind, state, Path(directory) / "model")
                arch = f"input {thousands - 1} | dense 1000" if kind == "text" else propose_architecture(path)
                propose = None if kind == "text" else partial(propose_architecture, path)
                print(
                    row(
                        kind,
                        size,
                        *map(format_best_time, (propose, partial(visnet.load, path, arch=arch), peer)),
                    ),
                    flush=True,
                )
    for cells in time_directories() if "directory" in selected else ():
        print(row(*cells), flush=True)


if __name__ == "__main__":
    main()
