"""PyTorch, TensorFlow and ONNX Runtime, each as functions that do the work a given number of times.

A peer runs in every configuration that might be its fastest, and the best time is reported.
"""

import io
import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import nn

from visnet import ops

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "silu": nn.functional.silu}


class Sum(nn.Module):
    def forward(self, a, b):
        return a + b


class FlattenPixels(nn.Module):
    """Makes no copy of channels-last images."""

    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


class FinalState(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x)[0][:, -1]


def build_torch_layer(op, shape, weights):
    tensors = {name: torch.tensor(tensor) for name, tensor in weights.items()}
    match op:
        case ops.Dense():
            module, tensors["weight"] = nn.Linear(shape[-1], op.units, op.bias), tensors["weight"].T
        case ops.Conv():
            axis = op.build_window(shape).rows
            # Where padding is uneven, PyTorch's own gives an output of the same size without a copy.
            sizes = [
                (axis.size + 2 * pad - axis.span) // axis.stride + 1
                for pad in (axis.pad_before, axis.pad_after)
            ]
            padding = (
                (axis.pad_before, axis.pad_after)[sizes.index(axis.output_size)]
                if axis.output_size in sizes
                else "same"
            )
            module = nn.Conv2d(shape[-1], op.filters, op.kernel, op.stride, padding, 1, op.groups, op.bias)
            tensors["weight"] = tensors["weight"].permute(3, 2, 0, 1)
        case ops.LSTM() | ops.GRU():
            return FinalState(getattr(nn, type(op).__name__)(shape[-1], op.units, batch_first=True))
        case ops.BatchNorm():
            return nn.BatchNorm2d(shape[-1])
        case ops.MaxPool() | ops.AvgPool():
            return (nn.MaxPool2d if isinstance(op, ops.MaxPool) else nn.AvgPool2d)(op.kernel)
        case ops.GlobalAvgPool():
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case ops.Dropout():
            return nn.Dropout(op.rate)
        case _:
            return {ops.Flatten: FlattenPixels, ops.Add: Sum, ops.Identity: nn.Identity}[type(op)]()
    module.load_state_dict(tensors)
    return module


class TorchNetwork(nn.Module):
    """Takes normalized, channels-first inputs and returns the logits."""

    def __init__(self, network):
        super().__init__()
        self.graph = graph = network.graph
        self.layers = nn.ModuleList(
            build_torch_layer(layer.op, graph.get_input_shapes(layer)[0], network.weights[layer.name])
            for layer in graph.layers[1:]
        )
        self.connections = [
            ([graph.get_index(name) for name in layer.inputs], ACTIVATIONS.get(layer.activation.name))
            for layer in graph.layers[1:]
        ]

    def forward(self, x):
        values = [x]
        for module, (sources, activation) in zip(self.layers, self.connections, strict=True):
            z = module(*[values[source] for source in sources])
            values.append(activation(z) if activation else z)
        return values[-1]


def to_channels_first(network, inputs):
    normalized = torch.tensor(inputs) / network.normalization.deviation[0]
    return normalized.movedim(-1, 1).contiguous() if normalized.ndim == 4 else normalized


def create_torch_trainer(network, inputs, targets, recipe, layout):
    module = TorchNetwork(network).to(memory_format=layout)
    optimizer = torch.optim.Adam(module.parameters(), recipe.learning_rate, fused=True)
    x, classes = to_channels_first(network, inputs), torch.tensor(targets).long()
    x = x.to(memory_format=layout) if x.ndim == 4 else x
    batches = itertools.cycle(torch.randperm(len(x)).split(recipe.batch))

    def train(steps):
        for rows in itertools.islice(batches, steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[rows]), classes[rows]).backward()
            optimizer.step()

    return train


def create_torch_trainers(*job):
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", "Using padding='same'")
    return [create_torch_trainer(*job, layout) for layout in (torch.contiguous_format, torch.channels_last)]


@contextmanager
def start_tensorflow_trainers(network, inputs, targets, recipe):
    """In a process of their own, since TensorFlow and PyTorch do not share one well."""
    python = os.environ.get("TENSORFLOW_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as directory:
        job = Path(directory) / "job.npz"
        tensors = [tensor for _, _, tensor in network.iter_tensors()]
        np.savez(job, *tensors, inputs=inputs, targets=targets, batch=recipe.batch, rate=recipe.learning_rate)
        command = [python, Path(__file__).with_name("tensorflow_peer.py"), job]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, text=True, **pipes) as peer:

            def create_trainer(setting):
                def train(steps):
                    print(setting, steps, file=peer.stdin, flush=True)
                    if not peer.stdout.readline():
                        sys.exit("TensorFlow stopped.")

                return train

            if not (settings := peer.stdout.readline().split()):
                sys.exit("TensorFlow did not start. Install visnet[benchmark], or set TENSORFLOW_PYTHON.")
            yield [create_trainer(setting) for setting in settings]


def create_onnx_predictor(network, inputs):
    """Also returns its output, to be compared with visnet's."""
    module = nn.Sequential(TorchNetwork(network), nn.Softmax(-1)).eval()
    x = to_channels_first(network, inputs)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (x,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, feed = onnxruntime.InferenceSession(file.getvalue(), options), {"x": x.numpy()}

    def predict(count):
        for _ in range(count):
            session.run(None, feed)

    return predict, session.run(None, feed)[0]
