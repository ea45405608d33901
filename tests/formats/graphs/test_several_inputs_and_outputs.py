"""Imported models with several inputs and outputs, against their frameworks."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import visnet
from visnet.model import engine
from visnet.model.recipe import Recipe


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.age_encoder, self.shared = nn.Conv2d(1, 3, 3), nn.Linear(2, 3), nn.Linear(3, 3)
        self.classifier, self.regressor = nn.Linear(6, 4), nn.Linear(6, 1)

    def forward(self, image, age):
        features = self.shared(self.conv(image).relu().mean((2, 3))).tanh()
        joined = torch.cat([features, self.shared(self.age_encoder(age)).tanh()], 1)
        return {"kind": self.classifier(joined), "size": self.regressor(joined)}


@pytest.fixture
def module():
    torch.manual_seed(0)
    return TwoHeads()


@pytest.fixture
def inputs():
    generator = torch.Generator().manual_seed(1)
    return torch.randn(12, 1, 6, 5, generator=generator), torch.randn(12, 2, generator=generator)


def assert_same_outputs(actual, expected):
    assert list(actual) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], torch.as_tensor(values).detach(), atol=1e-5)


def run_onnx(path, feeds):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, {k: np.asarray(v) for k, v in feeds.items()}), strict=True))


def test_module_trains_like_pytorch(module, inputs):
    model = visnet.load(module, inputs)
    assert model.network.count_parameters() == sum(each.numel() for each in module.parameters())
    assert_same_outputs(model.predict(inputs), module(*inputs))
    labels, sizes = torch.arange(12) % 4, torch.linspace(-1, 1, 12)[:, None]
    targets = np.hstack([np.eye(4)[labels], sizes])
    recipe = Recipe(optimizer="momentum", learning_rate=0.1, batch=12)
    trainer = engine.Trainer(model.network, model.to_batch(inputs), targets, recipe)
    losses = trainer.run(8).loss
    reference = copy.deepcopy(module)
    optimizer = torch.optim.SGD(reference.parameters(), 0.1, momentum=0.9)
    for loss in losses:
        optimizer.zero_grad()
        outputs = reference(*inputs)
        expected = functional.cross_entropy(outputs["kind"], labels)
        expected = expected + functional.mse_loss(outputs["size"], sizes) / 2
        assert loss == pytest.approx(expected.item(), abs=1e-5)
        expected.backward()
        optimizer.step()
    expected_weights = visnet.load(reference, inputs).network.parameters
    for name, array in trainer.snapshot_network().parameters.items():
        np.testing.assert_allclose(array, expected_weights[name], atol=1e-5)


@pytest.mark.parametrize("suffix", ["visnet", "onnx", "safetensors", "npz", "txt"])
def test_module_saves_and_reopens(module, inputs, tmp_path, suffix):
    model, path = visnet.load(module, inputs), tmp_path / f"heads.{suffix}"
    visnet.save(model, path)
    reopened, larger = visnet.load(path), {"image": torch.randn(2, 1, 9, 7), "age": inputs[1][:2]}
    assert reopened.example is None
    assert reopened.network.count_parameters() == model.network.count_parameters()
    assert reopened.network.graph.sizes == {"H": 6, "W": 5}
    assert_same_outputs(reopened.predict(larger), module(**larger))
    if suffix == "onnx":
        assert_same_outputs(run_onnx(path, larger), module(**larger))


def test_example_is_saved_only_on_request(module, inputs, tmp_path):
    model = visnet.load(module, inputs)
    visnet.save(model, tmp_path / "heads.visnet", include_example=True)
    np.testing.assert_array_equal(visnet.load(tmp_path / "heads.visnet").example, model.example)
    visnet.save(visnet.load("iris", [1, 2, 3, 4]), tmp_path / "own.visnet")
    visnet.save("iris", tmp_path / "gallery.visnet")
    assert visnet.load(tmp_path / "own.visnet").example is None
    assert visnet.load(tmp_path / "gallery.visnet").example is not None


def test_tuple_outputs_may_feed_each_other():
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Linear(4, 2), nn.Linear(2, 4)

        def forward(self, x):
            code = self.encoder(x).sigmoid()
            return self.decoder(code), code, code

    module, x = Autoencoder(), torch.randn(3, 4)
    outputs = visnet.load(module, (x,)).predict((x,))
    assert_same_outputs(outputs, dict(zip(["decoder", "output2", "output3"], module(x), strict=True)))


def test_verification_covers_every_output():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.call_count = nn.Linear(2, 2), nn.Linear(2, 2), 0

        def forward(self, x):
            self.call_count += 1
            return self.first(x), self.second(x) * self.call_count

    with pytest.raises(visnet.VisnetError, match="differs from PyTorch"):
        visnet.load(Stateful(), torch.ones(1, 2))


def test_frozen_tensors_of_any_op_stay_frozen():
    module = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.Linear(3, 2))
    module[0].weight.requires_grad = module[1].bias.requires_grad = False
    graph = visnet.load(module, torch.tensor([[1, 2, 4]])).network.graph
    trainable = [graph.is_trainable(*name) for name in graph.parameter_users]
    assert trainable == [each.requires_grad for each in module.parameters()]


def test_keras_functional_model(tmp_path):
    from tests.formats.graphs.keras_models import keras

    image, age = keras.Input((None, None, 1), name="image"), keras.Input((2,), name="age")
    pooled = keras.layers.GlobalMaxPooling2D()(keras.layers.Conv2D(3, 3, strides=2, padding="same")(image))
    joined = keras.layers.Concatenate()([pooled, age])
    outputs = {"size": keras.layers.Dense(1)(joined), "kind": keras.layers.Dense(3, "softmax")(joined)}
    live, rng = keras.Model({"image": image, "age": age}, outputs), np.random.default_rng(0)
    feeds = {"image": rng.random((2, 7, 10, 1), np.float32), "age": rng.random((2, 2), np.float32)}
    expected = {name: keras.ops.convert_to_numpy(each) for name, each in live(feeds).items()}
    live.save(tmp_path / "heads.keras")
    model = visnet.load(live, feeds)
    visnet.save(visnet.load(tmp_path / "heads.keras"), tmp_path / "heads.onnx")
    for actual in (model.predict(feeds), run_onnx(tmp_path / "heads.onnx", feeds)):
        assert_same_outputs({name: actual[name] for name in expected}, expected)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items, self.head = nn.Embedding(7, 4), nn.Embedding(9, 4), nn.Linear(4, 3)

    def forward(self, user, item):
        product = self.users(user) * self.items(item)
        return {"score": product.sum(-1), "kind": self.head(product)}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("example_count", [1, 4])
def test_vectors_of_ids_are_a_batch(example_count, tmp_path):
    module, ids = Recommender(), (torch.arange(6), torch.arange(3, 9))
    example, path = tuple(each[:example_count] for each in ids), tmp_path / "recommender.onnx"
    torch.onnx.export(module, example, path, output_names=["score", "kind"], dynamo=False)
    for model in (visnet.load(module, example), visnet.load(path)):
        assert_same_outputs(model.predict(ids), module(*ids))


def test_a_convolution_of_one_input_leaves_another_sequence_open():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru, self.conv = nn.GRU(3, 4, batch_first=True), nn.Conv1d(2, 4, 3)

        def forward(self, steps, signal):
            return self.gru(steps)[0][:, -1] + self.conv(signal).mean(2)

    module, inputs = Mixed(), (torch.randn(2, 8, 3), torch.randn(2, 2, 12))
    model = visnet.load(module, (torch.randn(1, 5, 3), torch.randn(1, 2, 9)))
    np.testing.assert_allclose(model.predict(inputs), module(*inputs).detach(), atol=1e-5)


@pytest.mark.parametrize("width", [3, 5])
def test_a_tied_autoencoder_trains_like_pytorch(width):
    class Autoencoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.bias = nn.Linear(5, width), nn.Parameter(torch.randn(5))

        def forward(self, x):
            return functional.linear(self.encoder(x).tanh(), self.encoder.weight.t(), self.bias)

    module, x = Autoencoder(), torch.randn(8, 5)
    data = visnet.load_data((x.numpy(), x.numpy()), test=(x.numpy(), x.numpy()))
    trained = visnet.train(visnet.load(module, x), data, steps=5, batch=8, optimizer="sgd", learning_rate=0.1)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        (functional.mse_loss(module(x), x, reduction="sum") / 16).backward()
        optimizer.step()
    np.testing.assert_allclose(trained.predict(x), module(x).detach(), atol=1e-5)
    assert "reads transposed" in str(visnet.explain(trained, x[0].numpy(), "output[0]"))


@pytest.mark.parametrize("container", [tuple, list])
def test_integer_ratings_are_values_beside_a_class_target(container):
    module, ids = Recommender(), (torch.arange(12) % 7, torch.arange(12) % 9)
    targets = torch.arange(12) % 4 + 1, torch.arange(12) % 3
    outputs, model = module(*ids), visnet.load(module, ids)
    expected = functional.mse_loss(outputs["score"], targets[0].float()) / 2
    expected += functional.cross_entropy(outputs["kind"], targets[1])
    assert visnet.evaluate(model, (container(ids), container(targets))).loss == pytest.approx(expected.item())


def test_samples_of_different_shapes_are_refused():
    with pytest.raises(visnet.VisnetError, match="differ in shape"):
        visnet.load_data(([np.zeros(3), np.zeros(4)], [0, 1]))
