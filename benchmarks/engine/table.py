"""The rows of the table: each times visnet and its peers on the same weights and data."""

import shutil
import statistics
from functools import partial

import numpy as np
import torch

from benchmarks.engine import peers
from benchmarks.engine.gpt_peer import TorchGPT, create_gpt2_step, create_gpt_session, create_gpt_trainer
from benchmarks.engine.timing import print_row, time_candidates
from benchmarks.engine.workloads import GPT2, WORKLOADS, generate_workload
from visnet.formats.gallery import load_gallery_model
from visnet.model.engine import Trainer, predict
from visnet.model.engine.decoder import Decoder


def time_training(network, workload, tensorflow=(), **timing):
    job = network, *workload.load_data(), workload.recipe
    candidates = {"visnet": [Trainer(*job).run], "PyTorch": peers.create_torch_trainers(*job)}
    return time_candidates(candidates | {"TensorFlow": tensorflow}, **timing)


def print_mnist_cnn_rows():
    """Gradient sparsity changes during training, so a trained network is timed as well."""
    workload = WORKLOADS["mnist-cnn"]
    networks = {"early": workload.build_network(), "late": load_gallery_model("mnist-cnn").network}
    for stage, network in networks.items():
        with peers.start_tensorflow_trainers(network, *workload.load_data(), workload.recipe) as trainers:
            print_row(f"mnist-cnn step, {stage}", time_training(network, workload, trainers, rounds=9))


def print_prediction_row(count):
    network, images = load_gallery_model("mnist-cnn").network, WORKLOADS["mnist-cnn"].load_data()[0][:count]
    peer, expected = peers.create_onnx_predictor(network, images)
    np.testing.assert_allclose(predict(network, images), expected, atol=1e-4)

    def run_visnet(repeat_count):
        for _ in range(repeat_count):
            predict(network, images)

    print_row(
        f"mnist-cnn prediction, batch {count}",
        time_candidates({"visnet": [run_visnet], "ONNX Runtime": [peer]}),
    )


def print_gpt_training_row(name):
    workload = WORKLOADS[name]
    job = workload.build_network(), *workload.load_data(), workload.recipe
    candidates = {"visnet": [Trainer(*job).run], "PyTorch": [create_gpt_trainer(*job)]}
    if shutil.which("c++"):
        candidates["PyTorch compiled"] = [create_gpt_trainer(*job, compiled=True)]
    print_row(f"{name} step", time_candidates(candidates))


def repeat_call(function):
    def run(count):
        for _ in range(count):
            function()

    return [run]


def print_gpt2_rows():
    """With random weights. In generation, each call computes one token after 64 cached ones."""
    network = GPT2.build_network()
    module = TorchGPT(network.graph).eval().requires_grad_(False)
    session = create_gpt_session(module)
    for length in (16, 128):
        ids = np.arange(length)[None]
        functions = {
            "visnet": partial(predict, network, ids),
            "ONNX Runtime": partial(session.run, None, {"ids": ids}),
            "PyTorch": partial(module, torch.tensor(ids)),
        }
        seconds = time_candidates({name: repeat_call(each) for name, each in functions.items()})
        print_row(f"GPT-2 prediction, {length} tokens", seconds)
    functions = {
        "visnet": partial(Decoder(network, 65).predict_last, np.arange(65)),
        "PyTorch": create_gpt2_step(64),
    }
    print_row(
        "GPT-2 generation, a token",
        time_candidates({name: repeat_call(each) for name, each in functions.items()}),
    )


def print_random_rows(seeds):
    ratios = []
    for seed in seeds:
        workload = generate_workload(seed)
        seconds = time_training(workload.build_network(), workload, rounds=3, seconds=0.08)
        ratios.append(print_row(f"random {seed}, batch {workload.recipe.batch}", seconds))
    summary = f"median {statistics.median(ratios):.2f}x, worst {min(ratios):.2f}x"
    print(f"| {len(ratios)} random networks | | | {summary} |")


def print_table(rows, seeds):
    print("| Work | visnet | Peers | Ratio |\n|---|---|---|---|")
    for row in rows:
        if row == "mnist-cnn":
            print_mnist_cnn_rows()
        elif row == "predict":
            print_prediction_row(500)
            print_prediction_row(1)
        elif row.endswith("-gpt"):
            print_gpt_training_row(row)
        elif row == "gpt2":
            print_gpt2_rows()
        elif row == "random":
            print_random_rows(seeds)
        else:
            print_row(f"{row} step", time_training(WORKLOADS[row].build_network(), WORKLOADS[row]))
