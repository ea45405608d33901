"""Trains the gallery's networks and writes their weights to resources/gallery.

    python scripts/build_gallery.py [--data MNIST_DIRECTORY] [NAME ...]

The 1,000 digits that version 1 lessons test on are left out, since their notes may call them unseen.
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np

from visnet.cli.common import show_progress_bar
from visnet.data.builtin.bundled import load_version_1_mnist_sample
from visnet.data.open import open_data
from visnet.data.splits.assignment import hash_inputs
from visnet.files import get_resource_path
from visnet.formats.gallery import GALLERY, load_gallery_model
from visnet.model.engine import Trainer
from visnet.training.evaluation import evaluate

STEPS_PER_REPORT = 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=[n for n, each in GALLERY.items() if each.has_weight_file]
    )
    parser.add_argument("--data", default="mnist", help="where MNIST is")
    arguments = parser.parse_args()
    for name in arguments.names:
        data_name = GALLERY[name].data_name
        dataset = open_mnist(arguments.data) if data_name == "mnist" else open_data(data_name)
        network = train_network(GALLERY[name].build_untrained(), dataset.train)
        float16_weights = {
            f"{layer}.{tensor}": array.astype(np.float16)
            for (layer, tensor), array in network.parameters.items()
        }
        np.savez_compressed(get_resource_path("gallery") / f"{name}.npz", **float16_weights)
        scores = evaluate(load_gallery_model(name), dataset)
        print(
            f"{name}: loss {scores.loss:.4f}, {scores.accuracy:.2%} of {scores.target_count:,} test targets, "
            f"trained on {len(dataset.train):,} samples"
        )


@cache
def open_mnist(source):
    mnist = open_data(source)
    is_excluded = np.isin(hash_inputs(mnist.train), hash_inputs(load_version_1_mnist_sample().test))
    return replace(mnist, train=mnist.train.take(~is_excluded))


def train_network(model, samples):
    trainer = Trainer(model.network, samples.inputs, samples.targets, model.recipe)
    with show_progress_bar() as progress:
        for step in range(0, model.recipe.steps, STEPS_PER_REPORT):
            progress(model.title, step / model.recipe.steps)
            trainer.run(STEPS_PER_REPORT)
    return trainer.snapshot_network()


if __name__ == "__main__":
    main()
