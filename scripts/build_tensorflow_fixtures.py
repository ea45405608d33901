"""Writes tests/formats/graphs/tensorflow_files.zip: small models in TensorFlow's formats, with its outputs.

TensorFlow has no build for the project's Python, so run this in an environment of its own:
`pip install tensorflow-cpu`, then `python scripts/build_tensorflow_fixtures.py`.
"""

import os
import shutil
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

ARCHIVE = Path(__file__).parents[1] / "tests/formats/graphs/tensorflow_files"
SAMPLE_COUNT = 4
rng = np.random.default_rng(0)


def create_cnn() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((12, 10, 1)),
            layers.Conv2D(4, 3, activation="relu", name="conv"),
            layers.MaxPooling2D(),
            layers.Conv2D(6, (3, 2), padding="same", strides=2, activation="relu", name="strided"),
            layers.Flatten(),
            layers.Dense(3, activation="softmax", name="classes"),
        ]
    )


def create_residual_network() -> keras.Model:
    image = keras.Input((10, 8, 3))
    x = layers.Conv2D(4, 3, padding="same", dilation_rate=2, use_bias=False, name="stem")(image)
    x = layers.ReLU(6.0)(layers.BatchNormalization(name="norm")(x))
    y = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="gelu", name="depthwise")(x)
    x = layers.ZeroPadding2D(((0, 1), (1, 0)))(x + layers.Conv2D(4, 1, name="project")(y))
    x = layers.Conv2DTranspose(2, 3, 2, padding="same", name="up")(layers.AveragePooling2D(3, 2, "same")(x))
    x = layers.Concatenate()([x, layers.LeakyReLU(0.1)(x)])[:, 1:, :-2]
    return keras.Model(image, layers.Dense(3, name="classes")(layers.GlobalAveragePooling2D()(x)))


def convert_to_tflite(directory: Path, inputs: np.ndarray, *, quantizes: bool) -> np.ndarray:
    """Write the model, and return the interpreter's outputs."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(directory / "saved_model"))
    if quantizes:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in inputs)
    (path := directory / f"{'int8' if quantizes else 'float'}.tflite").write_bytes(converter.convert())
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    (name,) = runner.get_input_details()
    return np.concatenate([next(iter(runner(**{name: sample[None]}).values())) for sample in inputs])


def write_graphs(model: keras.Model, directory: Path) -> None:
    for weight in model.weights:
        weight.assign(weight + rng.uniform(0, 0.2, weight.shape) * (len(weight.shape) == 1))
    inputs = rng.standard_normal((SAMPLE_COUNT, *model.input_shape[1:]), np.float32)
    model.export(directory / "saved_model", verbose=False)
    loaded = tf.saved_model.load(directory / "saved_model")
    graph_def = convert_variables_to_constants_v2(loaded.signatures["serving_default"]).graph.as_graph_def()
    (directory / "frozen.pb").write_bytes(graph_def.SerializeToString())
    (directory / "frozen.json").write_text(json_format.MessageToJson(graph_def, indent=None))
    convert_to_tflite(directory, inputs, quantizes=False)
    quantized = convert_to_tflite(directory, inputs, quantizes=True)
    np.savez(directory / "expected.npz", inputs=inputs, outputs=model(inputs), quantized=quantized)


def write_checkpoint(directory: Path) -> None:
    dense_layers = [layers.Dense(3, activation="tanh", name=name) for name in ("second", "first")]
    model, inputs = keras.Sequential(dense_layers), rng.standard_normal((SAMPLE_COUNT, 3), np.float32)
    model.compile("adam", "mse")
    model.fit(inputs, inputs, verbose=0)
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(directory / "checkpoint")
    np.savez(directory / "expected.npz", inputs=inputs, outputs=model(inputs))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as root:
        write_graphs(create_cnn(), Path(root, "cnn"))
        write_graphs(create_residual_network(), Path(root, "residual"))
        write_checkpoint(Path(root, "trained"))
        shutil.make_archive(str(ARCHIVE), "zip", root)
