"""Recurrent layers and embeddings from PyTorch, Keras and ONNX predict and train as they do there."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import visnet
from tests.formats.graphs.checks import (
    LEARNING_RATE,
    STEP_COUNT,
    assert_close,
    format_layers,
    list_unsupported_kinds,
    make_node,
    make_onnx_model,
    run_onnx_runtime,
    sample_normal,
    save_proto,
    train_steps,
)
from tests.formats.graphs.keras_files import make_layer_config, write_h5
from tests.formats.graphs.keras_models import keras, layers, run_keras
from tests.formats.graphs.test_keras import import_all_formats
from tests.formats.graphs.torch_models import Lambda, export_onnx
from visnet.errors import VisnetError
from visnet.formats.keras.layer_call import KerasVersion
from visnet.formats.open import MissingArchitectureError

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.usefixtures("skip_hdf5_validation"),
]
SEQUENCES = sample_normal(4, 5, 3)
IDS = np.array([[1, 4, 2, 0, 0], [0, 0, 3, 3, 6], [5, 0, 1, 2, 0], [6, 5, 4, 3, 2]])
TENSORFLOW_FILES = Path(__file__).with_name("tensorflow_2_15")
"""Sequential models saved by TensorFlow 2.15.1 or converted by tf2onnx 1.16.1, and TensorFlow's outputs."""
PADDED = SEQUENCES * (IDS != 0)[..., None]


def run_torch(module, x):
    with torch.no_grad():
        return module.eval()(torch.as_tensor(x)).numpy()


def classify_with_zero_state(x, lstm, head):
    state = x.new_zeros(2, len(x), 4), torch.zeros(2, len(x), 4)
    return head(lstm(x, state)[0][:, -1])


def join_final_states(x, gru, head):
    _, states = gru(x)
    return head(torch.cat([states[-2], states[-1]], dim=1))


TORCH_CASES = {
    "last output": (
        lambda: Lambda(classify_with_zero_state, nn.LSTM(3, 4, 2, batch_first=True), nn.Linear(4, 2)),
        "lstm 4 twobias | lstm 4 last twobias | dense 2",
    ),
    "last state": (
        lambda: Lambda(lambda x, rnn: rnn(x)[1][-1].relu(), nn.RNN(3, 2, 2, "relu", False, True)),
        "rnn 2 relu nobias | rnn 2 relu last nobias | activation relu",
    ),
    "cell state": (
        lambda: Lambda(lambda x, lstm: lstm(x)[1][1][0], nn.LSTM(3, 2, batch_first=True)),
        "lstm 2 last twobias cell",
    ),
    "bidirectional": (
        lambda: Lambda(join_final_states, nn.GRU(3, 2, 2, True, True, 0, True), nn.Linear(4, 2)),
        "gru 2 twobias | gru 2 reverse twobias | concat"
        " | gru 2 last twobias | gru 2 last reverse twobias | concat | dense 2",
    ),
    "transposed": (
        lambda: Lambda(
            lambda x, gru, head: head(gru(x.transpose(0, 1))[0][-1]), nn.GRU(3, 4), nn.Linear(4, 2)
        ),
        "gru 4 last twobias | dense 2",
    ),
    "token ids": (
        lambda: Lambda(
            lambda x, table, lstm, head: head(lstm(table(x))[0]),
            *(nn.Embedding(7, 3, padding_idx=0), nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 2)),
        ),
        "embedding 7 3 padding 0 | lstm 4 twobias | dense 2",
    ),
}


def create_torch_case(name):
    torch.manual_seed(0)
    create_module, architecture = TORCH_CASES[name]
    return create_module(), IDS if name == "token ids" else SEQUENCES, architecture


def format_hidden_layers(model):
    return format_layers(model).partition(" | ")[2]


@pytest.mark.parametrize("name", TORCH_CASES)
def test_a_module_predicts_at_any_length_and_trains_as_in_pytorch(name):
    module, x, architecture = create_torch_case(name)
    model = visnet.load(module, torch.as_tensor(x))
    assert format_hidden_layers(model) == architecture
    assert model.network.count_parameters() == sum(each.numel() for each in module.parameters())
    assert_close(model.predict(x[:, :3]), run_torch(module, x[:, :3]))
    assert_trains_as_in_pytorch(model, module, x)


def run_cell(x, cell):
    state = None
    for step in x.unbind(1):
        state = cell(step, state)
    return state[0] if isinstance(state, tuple) else state


def decode(x, encoder, decoder):
    return decoder(x[:, :2], encoder(x)[1])[0]


def run_by_hand(x, dense):
    state = torch.zeros(len(x), 4)
    for step in x.unbind(1):
        state = dense(torch.cat([step, state], 1)).tanh()
    return state


UNROLLED_CASES = {
    "by hand": lambda: Lambda(run_by_hand, nn.Linear(7, 4)),
    "lstm cell": lambda: Lambda(run_cell, nn.LSTMCell(3, 4)),
    "gru cell": lambda: Lambda(run_cell, nn.GRUCell(3, 4)),
    "rnn cell": lambda: Lambda(run_cell, nn.RNNCell(3, 4, bias=False, nonlinearity="relu")),
    "decoder": lambda: Lambda(decode, *(nn.LSTM(3, 2, 2, batch_first=True) for _ in range(2))),
    "given state": lambda: Lambda(
        lambda x, gru: gru(x[:, :2], torch.ones(2, len(x), 2))[0],
        nn.GRU(3, 2, batch_first=True, bidirectional=True),
    ),
}


@pytest.mark.parametrize("name", UNROLLED_CASES)
def test_cells_and_initial_states_are_unrolled(name):
    torch.manual_seed(0)
    module, x = UNROLLED_CASES[name](), SEQUENCES[:, :3]
    model = visnet.load(module, torch.as_tensor(x))
    assert_close(model.predict(x), run_torch(module, x))
    assert_trains_as_in_pytorch(model, module, x)


def test_one_hot_tokens_are_not_trained():
    module = Lambda(
        lambda x, rnn: rnn(nn.functional.one_hot(x, 7).float())[0], nn.RNN(7, 2, batch_first=True)
    )
    assert_trains_as_in_pytorch(visnet.load(module, torch.as_tensor(IDS)), module, IDS)


@pytest.mark.parametrize("value", [0.0, 0.5])
def test_a_learned_initial_state_predicts_but_refuses_training(value):
    module = Lambda(
        lambda x, gru: gru(x, gru.state.repeat(1, len(x), 1))[0][:, -1], gru := nn.GRU(3, 2, batch_first=True)
    )
    gru.state = nn.Parameter(torch.full((1, 1, 2), value))
    model = visnet.load(module, torch.as_tensor(SEQUENCES))
    assert_close(model.predict(SEQUENCES), run_torch(module, SEQUENCES))
    with pytest.raises(VisnetError, match="cannot train a learned"):
        model.network.graph.require_trainable()


def assert_trains_as_in_pytorch(model, module, x):
    targets = sample_normal(*run_torch(module, x).shape)
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        ((module(torch.as_tensor(x)) - torch.as_tensor(targets)).square().sum() / 2 / len(x)).backward()
        optimizer.step()
    assert_close(train_steps(model, x, targets).predict(x), run_torch(module, x))


@pytest.mark.parametrize(
    ("name", "batch_size", "dynamo"),
    [*((name, size, False) for name in TORCH_CASES for size in (1, 4)), ("bidirectional", 1, True)],
)
def test_both_pytorch_exporters(name, batch_size, dynamo, tmp_path):
    module, x, architecture = create_torch_case(name)
    model = visnet.load(export_onnx(module.eval(), x[:batch_size], tmp_path / "net.onnx", dynamo=dynamo))
    assert format_hidden_layers(model) == architecture.replace(" padding 0", "")
    model.network.graph.require_trainable()
    assert_close(model.predict(x), run_torch(module, x))


@pytest.mark.parametrize("batch_size", [1, 3, 5])
def test_a_time_major_model_takes_and_returns_time_first(batch_size, tmp_path):
    module = Lambda(lambda x, lstm, head: head(lstm(x)[0]), nn.LSTM(3, 4), nn.Linear(4, 2))
    example, x = sample_normal(5, batch_size, 3), sample_normal(5, 2, 3)
    visnet.save(visnet.load(module, torch.as_tensor(example)), tmp_path / "live.visnet")
    for path in (tmp_path / "live.visnet", export_onnx(module, example, tmp_path / "net.onnx")):
        assert format_hidden_layers(visnet.load(path)) == "lstm 4 twobias | dense 2"
        assert_close(visnet.load(path).predict(x), run_torch(module, x))


def test_a_bare_lstm_has_three_outputs_and_its_dropout():
    module, x = nn.LSTM(3, 4, 2, batch_first=True, dropout=0.3).eval(), torch.as_tensor(SEQUENCES[:1])
    model, (sequence, states) = visnet.load(module, x), module(x)
    assert "dropout 0.3" in model.architecture
    assert model.network.count_parameters() == sum(each.numel() for each in module.parameters())
    for actual, expected in zip(model.predict(x).values(), (sequence, *states), strict=True):
        assert_close(actual.ravel(), expected.detach().ravel())


def test_an_unsupported_pytorch_setting_is_named():
    module = Lambda(lambda x, lstm: lstm(x)[0], nn.LSTM(3, 4, batch_first=True, proj_size=2))
    assert list_unsupported_kinds(visnet.load(module, torch.zeros(1, 5, 3))) == ["lstm with proj_size"]


def create_keras_model(stack, x, functional):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.set_weights([sample_normal(*each.shape, seed=seed) / 2 for seed, each in enumerate(model.weights)])
    return keras.Model(model.inputs[0], model.outputs[0]) if functional else model


KERAS_CASES = {
    "simple": (SEQUENCES, lambda: [layers.SimpleRNN(4, "relu", use_bias=False), layers.Activation("tanh")]),
    "stacked": (
        SEQUENCES,
        lambda: [
            layers.GRU(4, return_sequences=True, go_backwards=True),
            layers.GRU(3, reset_after=False, return_sequences=True),
            layers.TimeDistributed(layers.Dense(4, "tanh")),
            layers.LSTM(2, "relu", "hard_sigmoid"),
        ],
    ),
    "mask_zero": (
        IDS,
        lambda: [
            layers.Embedding(7, 3, mask_zero=True),
            layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
            layers.Dense(3),
            layers.Bidirectional(layers.GRU(2), merge_mode="ave"),
        ],
    ),
    "mean": (IDS, lambda: [layers.Embedding(7, 2, mask_zero=True), layers.GlobalAveragePooling1D()]),
    "masking": (
        PADDED,
        lambda: [
            layers.Masking(),
            layers.SimpleRNN(3, return_sequences=True),
            layers.LSTM(2, go_backwards=True),
        ],
    ),
}


@pytest.mark.parametrize(
    ("name", "functional"), [*((name, False) for name in KERAS_CASES), ("mask_zero", True), ("masking", True)]
)
def test_a_keras_model_predicts_and_trains_as_in_keras(name, functional, tmp_path):
    x, create_stack = KERAS_CASES[name]
    source, targets = (
        create_keras_model(create_stack(), x, functional),
        sample_normal(4, 2 + 2 * (name == "simple")),
    )
    models = import_all_formats(source, tmp_path)
    if name.startswith("mask"):  # The last two have only the JSON config.
        assert "depends on the Keras version" in list_unsupported_kinds(models.pop())[0]
        models.pop()
    for model in models:
        assert model.network.count_parameters() == source.count_params() + 4 * (name == "mask_zero")
        assert_close(model.predict(x), run_keras(source, x))
    source.compile(keras.optimizers.SGD(LEARNING_RATE), lambda y, a: keras.ops.sum((y - a) ** 2, -1) / 2)
    for _ in range(STEP_COUNT):
        source.train_on_batch(x, targets)
    assert_close(train_steps(model, x, targets).predict(x), run_keras(source, x))


def test_before_keras_3_16_a_mask_passes_through_recurrent_layers(monkeypatch):
    monkeypatch.setattr(KerasVersion, "passes_masks_through_time", True)
    stack = KERAS_CASES["mask_zero"][1]()
    for layer in stack:
        layer.supports_masking = True
    source = create_keras_model(stack, IDS, functional=False)
    model = visnet.load(source)
    assert_close(model.predict(IDS), run_keras(source, IDS))
    assert_close(model.predict(IDS[:1]), model.predict(np.roll(IDS[:1], 2)))


def test_keras_returns_states_and_keeps_or_zeroes_masked_outputs():
    x = keras.Input((5, 3))
    masked = layers.Masking()(x)
    sequence, hidden, cell = layers.LSTM(2, return_sequences=True, return_state=True)(masked)
    both = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))(masked)
    source = keras.Model(x, [sequence, hidden, cell, both, layers.Dense(2)(masked)])
    model = visnet.load(source)
    for actual, expected in zip(model.predict(PADDED).values(), source(PADDED), strict=True):
        assert_close(actual, expected.detach())
    with pytest.raises(VisnetError, match="a loss that skips masked time steps"):
        model.network.graph.require_trainable()


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: layers.LSTM(2, stateful=True)(x), "LSTM with the setting stateful"),
        (lambda x: layers.GRU(2, "elu")(x), "GRU with activation elu"),
        (lambda x: layers.GRU(3)(x, initial_state=x[:, 0]), "GRU with an initial state"),
        (lambda x: layers.GRU(2, dropout=0.5)(x, training=True), "GRU in training mode"),
        (
            lambda x: layers.GRU(2)(x, mask=x[..., 0] > 1),
            "GRU with a mask other than that of Masking or mask_zero",
        ),
        (
            lambda x: layers.GlobalAveragePooling1D()(layers.Masking()(x)),
            "GlobalAveragePooling1D with a mask",
        ),
        (lambda x: layers.Flatten()(layers.Masking(-1.0)(x)), "Flatten with a mask"),
        (lambda x: layers.TimeDistributed(layers.Flatten())(x), "TimeDistributed of Flatten"),
    ],
)
def test_unsupported_keras_settings_are_named(function, kind):
    x = keras.Input((5, 3), batch_size=1)
    assert list_unsupported_kinds(visnet.load(keras.Model(x, function(x)))) == [kind]


def test_recurrent_dropout_refuses_training():
    model = visnet.load(
        create_keras_model([layers.LSTM(2, dropout=0.2, recurrent_dropout=0.1)], PADDED, False)
    )
    assert format_hidden_layers(model) == "dropout 0.2 channels | lstm 2 last"
    with pytest.raises(VisnetError, match="cannot train recurrent_dropout"):
        model.network.graph.require_trainable()


def test_a_keras_2_gru_has_hard_gates_of_slope_one_fifth(tmp_path):
    """ONNX Runtime's GRU has the same order of gates, and its hard sigmoid the same slope."""
    kernel, recurrent_kernel, bias = sample_normal(3, 6), sample_normal(2, 6), sample_normal(6)
    settings = {"activation": "tanh", "recurrent_activation": "hard_sigmoid", "implementation": 1}
    gru = make_layer_config("GRU", "gru", units=2, batch_input_shape=[None, None, 3], **settings)
    tensors = {"gru/kernel:0": kernel, "gru/recurrent_kernel:0": recurrent_kernel, "gru/bias:0": bias}
    config = {"class_name": "Sequential", "config": [gru]}
    model = visnet.load(write_h5(tmp_path / "old.h5", config, {"gru": tensors}, keras_version="2.1.1"))
    activations = {
        "activations": ["HardSigmoid", "Tanh"],
        "activation_alpha": [0.2],
        "activation_beta": [0.5],
    }
    nodes = [
        make_node("Transpose", "x", "steps", perm=[1, 0, 2]),
        make_node("GRU", "steps W R B", "all state", hidden_size=2, **activations),
        make_node("Squeeze", "state axes", "y"),
    ]
    constants = {"W": kernel.T[None], "R": recurrent_kernel.T[None], "B": np.pad(bias, (0, 6))[None]}
    path = save_proto(make_onnx_model(nodes, ["n", "t", 3], axes=[0], **constants), tmp_path)
    for imported in (model, visnet.load(path)):
        assert format_layers(imported) == "input T=8x3 | gru 2 last hardgates 0.2 resetbefore"
        assert_close(imported.predict(SEQUENCES), run_onnx_runtime(path, SEQUENCES))


def test_the_nodes_that_tf2onnx_writes_for_an_embedding_and_an_lstm(tmp_path):
    """Float ids are cast, the zero state is expanded to the batch size, and the last step is sliced."""
    nodes = [
        make_node("Cast", "x", "ids", to=6),
        make_node("Gather", "table ids", "vectors"),
        make_node("Shape", "vectors", "shape"),
        make_node("Slice", "shape zero one", "batch"),
        make_node("Concat", "batch units", "state_shape", axis=0),
        make_node("Expand", "nothing state_shape", "zeros"),
        make_node("Unsqueeze", "zeros zero", "state"),
        make_node("Transpose", "vectors", "steps", perm=[1, 0, 2]),
        make_node("LSTM", "steps W R B", "all", hidden_size=2, activations=["sigmoid", "tanh", "tanh"]),
        make_node("Squeeze", "all one", "sequence"),
        make_node("Slice", "sequence last end zero", "final"),
        make_node("Squeeze", "final zero", "y"),
    ]
    nodes[8].input.extend(["", "state", "state"])
    tensors = {"table": sample_normal(7, 3), "W": sample_normal(1, 8, 3), "R": sample_normal(1, 8, 2)}
    numbers = {"zero": [0], "one": [1], "units": [2], "last": [-1], "end": [2**31], "nothing": np.float32(0)}
    bias = np.pad(sample_normal(1, 8), ((0, 0), (0, 8)))
    path = save_proto(make_onnx_model(nodes, ["n", "t"], B=bias, **tensors, **numbers), tmp_path)
    assert format_layers(visnet.load(path)) == "input T=8 int | embedding 7 3 | lstm 2 last"
    assert_close(visnet.load(path).predict(IDS), run_onnx_runtime(path, np.float32(IDS)))


@pytest.mark.parametrize(
    ("name", "parameter_count"),
    [("bidirectional.onnx", 265), ("go_backwards.onnx", 133), ("mask_zero.h5", 404)],
)
def test_files_from_tensorflow_predict_as_tensorflow_did(name, parameter_count):
    model = visnet.load(TENSORFLOW_FILES / name)
    assert model.network.graph.count_parameters() == parameter_count
    with np.load(TENSORFLOW_FILES / "expected.npz") as expected:
        assert_close(model.predict(expected[f"{name}/x"]), expected[f"{name}/y"])


def test_the_loop_that_tf2onnx_writes_is_unrolled_with_tied_weights():
    model = visnet.load(path := TENSORFLOW_FILES / "simple_rnn.onnx")
    assert_close(model.predict(SEQUENCES), run_onnx_runtime(path, SEQUENCES))
    assert model.network.count_parameters() == (3 + 4 + 1) * 4 + 5
    model.network.graph.require_trainable()


def test_the_masked_ids_and_the_empty_split_that_tf2onnx_writes(tmp_path):
    nodes = [
        make_node("Equal", "x nothing", "is_padding"),
        make_node("Cast", "is_padding", "mask", to=1),
        make_node("Cast", "x", "ids", to=6),
        make_node("Gather", "table ids", "vectors"),
        make_node("Flatten", "vectors", "flat"),
        make_node("Split", "flat lengths", "first second empty", axis=-1),
        make_node("Mul", "first mask", "masked"),
        make_node("Add", "masked second", "y"),
    ]
    constants = {"table": sample_normal(7, 2), "nothing": np.float32(0), "lengths": [5, 5, 0]}
    path = save_proto(make_onnx_model(nodes, ["n", 5], **constants), tmp_path)
    assert_close(visnet.load(path).predict(IDS), run_onnx_runtime(path, np.float32(IDS)))


def load_with_proposal(path):
    with pytest.raises(MissingArchitectureError) as raised:
        visnet.load(path)
    return visnet.load(path, arch=raised.value.proposal.to_text().removesuffix(" softmax"))


class MeanOfEmbeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.first, self.second = nn.Embedding(7, 7), nn.Linear(7, 6), nn.Linear(6, 2)

    def forward(self, x):
        return self.second(self.first(self.embedding(x).mean(1)).relu())


@pytest.mark.parametrize("name", ["last output", "bidirectional", "language model", "mean"])
def test_the_proposal_for_a_state_dict_reproduces_its_module(name, tmp_path):
    module, x, _ = create_torch_case(name if name in TORCH_CASES else "token ids")
    if name == "language model":
        parts = nn.Embedding(7, 3), nn.GRU(3, 4, batch_first=True), nn.Linear(4, 7)
        module = Lambda(lambda x, table, gru, head: head(gru(table(x))[0]), *parts)
    module = MeanOfEmbeddings() if name == "mean" else module
    torch.save(module.state_dict(), tmp_path / "state.pt")
    assert_close(load_with_proposal(tmp_path / "state.pt").predict(x), run_torch(module, x))


def test_keras_weights_and_visnets_own_load_into_an_architecture(tmp_path):
    stack = [layers.Bidirectional(layers.GRU(3, return_sequences=True)), layers.LSTM(4), layers.Dense(2)]
    source = create_keras_model(stack, SEQUENCES, functional=False)
    source.save_weights(tmp_path / "net.weights.h5")
    model = load_with_proposal(tmp_path / "net.weights.h5")
    visnet.save(model, tmp_path / "own.npz")
    for loaded in (model, visnet.load(tmp_path / "own.npz", arch=model.architecture)):
        assert_close(loaded.predict(SEQUENCES), run_keras(source, SEQUENCES))
