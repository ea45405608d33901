"""An image file for one of several inputs gets the range of that input's training data."""

import numpy as np
import pytest
from PIL import Image

import visnet

TEXT = "image = input 8x8x1 | flatten | age = input 1 | concat from flatten age | dense 1"


@pytest.mark.parametrize(
    ("black", "white", "is_untrained"),
    [(0, 1, True), (-1, 1, True), (0, 255, True), (0, 1, False), (0, 255, False)],
)
def test_an_image_file_predicts_as_its_training_array(black, white, is_untrained, tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (50, 8, 8), np.uint8)
    Image.fromarray(pixels[0]).save(image_path := tmp_path / "first.png")
    images, model = black + pixels * ((white - black) / 255), visnet.load(TEXT)
    if not is_untrained:
        model = model.with_weights({"output.bias": [1]})
    trained = visnet.train(model, ((images, rng.random(50)), rng.random(50)), steps=2)
    visnet.save(trained, model_path := tmp_path / "model.visnet")
    actual = visnet.record(model_path, f"image={image_path}; age=0.5").after["output"]
    assert actual == pytest.approx(visnet.record(trained, (images[0], [0.5])).after["output"], abs=1e-4)
