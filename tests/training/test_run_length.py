"""Epochs, and where schedules start and end."""

import numpy as np
import pytest

import visnet
from visnet.errors import VisnetError
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.model.editable import EditableArchitecture
from visnet.model.schedules import compute_next_rate

ARCHITECTURE = "input 4 | dense 5 tanh | dense 3 softmax"


def assert_same_weights(model, expected):
    for name, array in expected.weights.items():
        np.testing.assert_array_equal(model.weights[name], array)


def test_epochs_count_passes_over_the_rows_that_are_trained_on():
    model = visnet.train(ARCHITECTURE, "iris", epochs=3, batch=25, validation_fraction=0.25)
    assert model.state.step == 3 * 4  # 90 of the 120 training rows.
    assert visnet.train(model, "iris", epochs=1, batch=10).state.step == 12 + 9
    assert visnet.train(model, "iris", batch=45, fresh=True).state.step == 3 * 2
    assert visnet.train(model, "iris", steps=5).state.step == 17
    with pytest.raises(VisnetError, match="either steps or epochs"):
        visnet.train(model, "iris", steps=5, epochs=1)


def test_a_schedule_spans_the_given_steps_and_resumes_from_a_file(tmp_path):
    start = visnet.train(ARCHITECTURE, "iris", steps=7)
    settings = {"steps": 40, "optimizer": "adamw", "learning_rate": 0.1, "schedule": "cosine", "clip": 1}
    halfway = visnet.train(start, "iris", callback=lambda run: run.stop(), every=27, **settings)
    assert compute_next_rate(halfway.recipe, halfway.state) == pytest.approx(0.05)
    visnet.save(halfway, tmp_path / "halfway.visnet")
    resumed = visnet.train(tmp_path / "halfway.visnet", "iris")
    assert resumed.state.step == 47
    assert_same_weights(resumed, visnet.train(start, "iris", **settings))


def test_a_constant_rate_warms_up_once():
    first = visnet.train(ARCHITECTURE, "iris", steps=10, warmup=15)
    assert_same_weights(
        visnet.train(first, "iris", steps=10), visnet.train(ARCHITECTURE, "iris", steps=20, warmup=15)
    )


def test_an_edited_initializer_replaces_only_untrained_weights():
    untrained = visnet.build(ARCHITECTURE)
    edited = EditableArchitecture.from_graph(untrained.network.graph).with_text(ARCHITECTURE + " init zero")
    assert not edited.apply_to(untrained).weights["output.weight"].any()
    trained = visnet.train(untrained, "iris", steps=1)
    assert_same_weights(edited.apply_to(trained), trained)


def test_initializers_of_layers_and_of_the_recipe():
    text = (
        "input 200 | dense 200 relu init 0.1 | dense 200 init gaussian 0.02 | dense 200 init zero | dense 200"
    )
    assert format_architecture(parse_architecture(text)) == text
    weights = visnet.build(text, initialiser="he", init_scale=3).weights
    deviations = [array.std() for name, array in weights.items() if name.endswith("weight")]
    assert deviations == pytest.approx([0.03, 0.02, 0, 0.3], rel=0.02)
    for invalid in ("init", "init xavier", "init he -1"):
        with pytest.raises(VisnetError, match="'init' needs an initializer"):
            parse_architecture(f"input 2 | dense 2 {invalid}")
