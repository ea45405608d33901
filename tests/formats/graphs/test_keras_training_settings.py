"""Keras regularizers and augmentation layers train as in Keras, or training is refused."""

from dataclasses import replace

import numpy as np
import pytest

import visnet
from tests.formats.graphs.checks import assert_close
from tests.formats.graphs.keras_models import keras, layers
from tests.formats.graphs.test_keras import create_functional, import_all_formats
from tests.formats.graphs.test_keras_fidelity import IMAGES, LEARNING_RATE, STEP_COUNT, TARGETS, fit_in_keras
from visnet.errors import VisnetError
from visnet.model.engine import Trainer
from visnet.model.engine.augmenter import augment_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning"),
    pytest.mark.usefixtures("skip_hdf5_validation"),
]
PENALTY = keras.regularizers.L1L2(0.3, 0.7)


def create_model(*first, **output_settings):
    return keras.Sequential(
        [keras.Input((3, 4, 2)), *first, layers.Flatten(), layers.Dense(2, **output_settings)]
    )


def test_a_common_regularizer_trains_as_in_keras(tmp_path):
    model = create_model(
        layers.Conv2D(2, 1, trainable=False, bias_regularizer="l1"),
        layers.SeparableConv2D(3, 2, depthwise_regularizer=PENALTY, pointwise_regularizer=PENALTY),
        layers.BatchNormalization(gamma_regularizer=PENALTY),
        kernel_regularizer=PENALTY,
    )
    imports = import_all_formats(model, tmp_path)[:3]
    expected = fit_in_keras(model)
    for imported in imports:
        recipe = replace(imported.recipe, optimizer="sgd", learning_rate=LEARNING_RATE)
        trainer = Trainer(imported.network, IMAGES, TARGETS, recipe)
        trainer.run(STEP_COUNT)
        assert_close(replace(imported, network=trainer.snapshot_network()).predict(IMAGES), expected)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (layers.RandomFlip("horizontal"), "flip"),
        (layers.RandomFlip("vertical"), "vflip"),
        (layers.RandomRotation(0.125), "rotate=45"),
        (layers.RandomTranslation(0.3, (-0.3, 0.3)), "shift=0.3"),
        (layers.RandomZoom(0.4), "zoom=0.4"),
    ],
)
def test_augmentations_have_the_distribution_of_keras(layer, expected, tmp_path):
    keras.utils.set_random_seed(0)
    imports = import_all_formats(create_model(layers.Rescaling(2), keras.Sequential([layer])), tmp_path)
    assert {imported.recipe.augment for imported in imports} == {(expected,)}
    rows = np.zeros(1500, int)
    actual = augment_rows(imports[0].recipe, IMAGES, rows).samples
    reference = keras.ops.convert_to_numpy(layer(IMAGES[rows], training=True))
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(actual, axis=0), statistic(reference, axis=0), atol=0.11)


@pytest.mark.parametrize(
    ("first", "settings", "reason"),
    [
        ([layers.Conv2D(2, 1)], {"kernel_regularizer": "l2"}, "kernel_regularizer"),
        ([], {"kernel_regularizer": keras.regularizers.OrthogonalRegularizer()}, "kernel_regularizer"),
        ([], {"bias_regularizer": "l2"}, "bias_regularizer"),
        ([], {"activity_regularizer": "l2"}, "activity_regularizer"),
        ([layers.BatchNormalization(gamma_regularizer="l1")], {}, "gamma_regularizer"),
        ([layers.ActivityRegularization(l1=0.1)], {}, "ActivityRegularization"),
        ([layers.RandomContrast(0.1)], {}, "RandomContrast"),
        ([layers.RandomFlip()], {}, "RandomFlip"),
        ([layers.RandomRotation((0, 0.1))], {}, "RandomRotation"),
        ([layers.RandomZoom(0.1, fill_mode="constant")], {}, "RandomZoom"),
        ([layers.RandomZoom(0.1), layers.RandomRotation(0.1)], {}, "RandomZoom, RandomRotation"),
        ([layers.Conv2D(2, 2), layers.RandomFlip("vertical")], {}, "RandomFlip"),
    ],
)
def test_other_settings_are_refused(first, settings, reason):
    imported = visnet.load(create_model(*first, **settings))
    with pytest.raises(VisnetError, match=f"cannot train .*{reason}"):
        visnet.train(imported, (IMAGES, TARGETS), steps=1)


def test_an_augmentation_that_a_branch_bypasses_is_refused():
    model = create_functional(lambda x: layers.Add()([x, layers.RandomFlip("vertical")(x)]), 3, 4, 2)
    assert "untrainable RandomFlip" in visnet.load(model).architecture
