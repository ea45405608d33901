"""The transformer ops and the per-token loss, against PyTorch and ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import visnet
from tests.engine.cases import SEQUENCE_ARCHITECTURES, assert_close, build_network, draw_normal, draw_samples
from tests.engine.oracle import Oracle
from tests.engine.test_against_pytorch import assert_recording_agrees, assert_training_agrees
from tests.engine.transformer_oracle import spell_out_attention
from visnet.errors import VisnetError
from visnet.formats.onnx.export import write_onnx
from visnet.model.engine import Trainer, predict, record
from visnet.model.model import Model
from visnet.model.recipe import Recipe

LANGUAGE_MODEL, PADDED_CLASSIFIER, GROUPED_ATTENTION = SEQUENCE_ARCHITECTURES[:3]
VISION_TRANSFORMER = (
    "input 4x6x3 | conv 4 2x2 stride 2 | prelu 2x3x4 | rescale | reshape 6x4 | classtoken | positions 7"
    " | transformer 4 heads 2 dropout 0.1 | timemean"
)


def generate_attention(seed):
    rng = np.random.default_rng(seed)
    key_heads, group_size = rng.integers(1, 4, 2)
    key_width, value_width = rng.choice([1, 3, 8, 17, 40], 2)
    query_count, key_count = sorted(rng.choice([2, 4, 9, 16, 33, 70], 2))
    return (
        f"input {key_count}x3 | k = dense {key_heads * key_width} nobias"
        f" | v = dense {key_heads * value_width} from input"
        f" | slice 0,0 {query_count},3 from input | q = dense {key_heads * group_size * key_width}"
        f" | attention {key_heads * group_size} {'causal' * (seed % 2)} from q k v"
    )


CASES = [*SEQUENCE_ARCHITECTURES, *map(generate_attention, range(8))]


@pytest.mark.parametrize("text", CASES)
def test_recorded_values_and_gradients(text):
    graph = (network := build_network(text)).graph
    target = draw_normal(*graph.output_shape, seed=1)
    assert_recording_agrees(network, draw_samples(graph, 1)[0], target, "squared-error")


@pytest.mark.parametrize("text", CASES)
@pytest.mark.parametrize(("batch_size", "thread_count"), [(1, 2), (13, 3)])
def test_predictions_and_training_steps(text, batch_size, thread_count):
    graph = (network := build_network(text.replace("dropout 0.3", ""))).graph
    inputs, targets = draw_samples(graph, batch_size + 2), draw_normal(batch_size + 2, *graph.output_shape)
    assert_close(predict(network, inputs, thread_count=thread_count), Oracle(network)(inputs))
    recipe = Recipe("sgd", 1 / targets[0].size, batch_size, loss="squared-error")
    assert_training_agrees(network, recipe, inputs, targets, thread_count, steps=2)


@pytest.mark.parametrize("text", SEQUENCE_ARCHITECTURES)
def test_onnx_export(text, tmp_path):
    network = build_network(text)
    write_onnx(Model(network), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (declared,), inputs = session.get_inputs(), draw_samples(network.graph, 9)
    dtype = declared.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
    assert_close(session.run(None, {declared.name: inputs.astype(dtype)})[0], predict(network, inputs))


@pytest.mark.parametrize("text", [*SEQUENCE_ARCHITECTURES, VISION_TRANSFORMER])
def test_an_onnx_export_reopens_as_the_same_layers(text, tmp_path, have_same_weights):
    model = Model(build_network(text))
    write_onnx(model, tmp_path / "model.onnx")
    reopened = visnet.load(tmp_path / "model.onnx")
    assert reopened.architecture == model.architecture
    assert have_same_weights(reopened, model)


def test_an_edited_onnx_export_has_its_edits(tmp_path):
    path = tmp_path / "model.onnx"
    write_onnx(Model(build_network("input 4 | dense 3 tanh | unembedding 2")), path)
    proto, inputs = onnx.load(path), draw_normal(5, 4)
    edits = (
        lambda graph: graph.initializer[0].CopyFrom(
            onnx.numpy_helper.from_array(draw_normal(4, 3), "hidden.weight")
        ),
        lambda graph: setattr(graph.node[1], "op_type", "Sigmoid"),
    )
    for edit in edits:
        edit(proto.graph)
        onnx.save(proto, path)
        assert_close(
            visnet.load(path).predict(inputs),
            onnxruntime.InferenceSession(path).run(None, {"input": inputs})[0],
        )


@pytest.mark.parametrize(
    ("text", "layer", "sample"),
    [(GROUPED_ATTENTION, "output", draw_normal(37, 5)), (PADDED_CLASSIFIER, "a", [0, 0, 3, 1, 0, 2])],
)
def test_attention_intermediates_and_their_gradients(text, layer, sample):
    graph = (network := build_network(text)).graph
    recording = record(network, sample, target=draw_normal(*graph.output_shape), dropout_seed=1)
    inputs = [torch.tensor(recording.after[name][None], requires_grad=True) for name in graph[layer].inputs]
    z, intermediates = spell_out_attention(graph[layer].op, inputs, recording.dropout.get(layer))
    gradients = torch.autograd.grad(
        z[0], [*intermediates.values()], torch.tensor(recording.gradients.before[layer])
    )
    for (name, expected), gradient in zip(intermediates.items(), gradients, strict=True):
        np.testing.assert_allclose(recording.intermediates[layer][name], expected[0].detach(), atol=1e-5)
        assert_close(recording.gradients.intermediates[layer][name], gradient[0], name)


def test_attention_dropout_keeps_the_expected_fraction():
    factors = record(build_network(GROUPED_ATTENTION), draw_normal(37, 5), dropout_seed=1).dropout["output"]
    assert np.unique(factors) == pytest.approx([0, 1 / 0.7])
    assert factors.mean() == pytest.approx(1, abs=0.03)


def test_padded_equals_unpadded_and_only_padding_is_finite():
    network = build_network(
        PADDED_CLASSIFIER.replace("input 6", "input T=6").replace("padding 1", "padding 0")
    )
    padded = predict(network, [[0, 0, 0, 3, 1, 4], [3, 1, 4, 0, 0, 0], [0, 3, 0, 1, 4, 0]])
    assert_close(padded, predict(network, [[3, 1, 4]]).repeat(3, 0))
    gradients = record(network, [0] * 6, target=2).gradients
    assert all(np.isfinite(each).all() for tensors in gradients.weights.values() for each in tensors.values())


def test_rotary_positions_do_not_drift():
    network, inputs = build_network("input 2048x16 | rotary 8"), draw_normal(1, 2048, 16)
    assert_close(predict(network, inputs), Oracle(network)(inputs), tolerance=1e-6)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_per_token_loss_ignores_padding(thread_count):
    network = build_network("input 7 int | e = embedding 11 600 | layernorm | unembedding 11 tied to e")
    inputs, targets = draw_samples(network.graph, 30), draw_samples(network.graph, 30, seed=1) - 1
    targets[::3, 2:] = -1
    assert_recording_agrees(network, inputs[0], targets[0], "cross-entropy")
    assert_training_agrees(
        network, Recipe("sgd", 0.1, 25, loss="cross-entropy"), inputs, targets, thread_count, 2
    )
    (accuracy,) = (
        Trainer(network, inputs, targets, Recipe(batch=30), thread_count=thread_count).run(1).accuracy
    )
    assert accuracy == pytest.approx((predict(network, inputs).argmax(-1) == targets)[targets >= 0].mean())


def test_a_sample_with_only_ignored_targets_has_no_loss():
    recording = record(build_network(LANGUAGE_MODEL), [1] * 7, target=np.full(7, -1))
    assert recording.loss == 0
    assert not recording.gradients.weights["e"]["weight"].any()


@pytest.mark.parametrize(
    ("ids", "target", "message"), [(11, 0, "from 0 to 10, not 11"), (0, 11, "class 11"), (0, -2, "class -2")]
)
def test_invalid_ids_are_refused(ids, target, message):
    with pytest.raises(VisnetError, match=message):
        record(build_network(LANGUAGE_MODEL), [ids] * 7, target=np.full(7, target))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input 4 | embedding 9 2", "as in: input 4 int"),
        ("input 9x4 | positions 8", "8 positions, but its input has 9"),
        ("input 3x6 | attention 4 from input input input", "4 heads must divide the 6 features"),
        ("input 3x6 | k = dense 4 | attention 3 from input k k", "keys have 4 features"),
        ("input 3x6 | k = dense 1 | attention 3 from input k k", "keys have 1 features"),
        ("input 3x6 | attention 2", "3 or 4 inputs, not 1"),
        ("input 3x6 | timemean padding 0", "token ids or a mask"),
        ("input 3x6 | rotary 3", "must be even"),
        ("input 3x6 | matmul from input input", "cannot multiply 3x6 by 3x6"),
        ("input 3x3 | a = positions 3 | unembedding 3 tied to a", "only be tied"),
    ],
)
def test_invalid_layers_are_refused(text, message):
    with pytest.raises(VisnetError, match=message):
        build_network(text)
