"""The networks that the engine is tested on, and how numbers are compared."""

import numpy as np

from visnet.model.architecture_text import parse_architecture
from visnet.model.initializers import initialize_network
from visnet.model.network import NO_NORMALIZATION, Network
from visnet.ops import ACTIVATION_SPECS

ARCHITECTURES = [
    "input 4 | dense 2 tanh | dense 3 softmax",
    "input 3x5x7 | dense 19 nobias | dense 1",
    "input 700 | dense 130 relu | dense 300 relu | dense 67 tanh | dense 10",
    "input 2x301 | dense 257 relu | dense 129",
    "input 9x11x1 | conv 7 4x4 same relu | maxpool 2 | conv 1 2x3 valid | flatten",
    "input 12x10x3 | conv 33 3x3 same stride 2 tanh | conv 5 1x1 stride 2 nobias | conv 17 3x2 same",
    "input 13x13x6 | conv 6 1x1 | conv 9 3x3 same dilation 2 groups 3 | conv 4 3x3 stride 2 dilation 2",
    "input 9x8x19 | conv 19 1x1 | conv 19 3x3 same stride 2 groups 19 | conv 38 2x2 groups 19",
    "input 14x13x3 | conv 32 5x5 same relu | conv 35 5x5 same relu | maxpool 2 | conv 40 3x3 same",
    "input 11x17x24 | conv 24 3x3 same tanh | conv 33 3x3 valid nobias | conv 24 5x5 valid",
    "input 8x8x4 | conv 200 3x3 same | conv 180 3x3 same | conv 190 3x3 stride 2 | globalavgpool",
    "input 14x13x2 | conv 19 1x1 | conv 70 5x5 same tanh | conv 9 7x7 same",
    "input 7x12x3 | conv 2 2x4 same | conv 1 3x2 same stride 2x1 nobias | conv 2 1x5 same stride 2",
    "input 21x9x2 | conv 12 1x1 | conv 18 7x7 same",
    "input 9x9x5 | conv 11 1x1 | maxpool 3 same stride 2 | avgpool 3 same stride 1 | avgpool 2",
    "input 7x10x2 | conv 3 1x1 | avgpool 3 same stride 2 countpad | maxpool 1x2 stride 3 | globalmaxpool",
    "input 6x5x3 | conv 21 3x3 nobias | batchnorm relu | dropout 0.3 | flatten chw"
    " | dense 9 nobias | batchnorm",
    "input 5x4x3 | dense 3 | rescale | rescale percell | activation tanh muted 1 | dense 6 sigmoid muted 0,4",
    "input 6x6x8 | a = conv 8 3x3 same relu | b = conv 8 3x3 same | add relu from a b | globalavgpool",
    "input 5x6x9 | a = dense 9 | globalavgpool | s = dense 9 tanh | m = multiply from a s a | add from m s",
    "input 4x4x3 | a = dense 5 | b = dense 1 | c = multiply from a b | concat from a b c | upsample 2x3",
    "input 4x6x2 | a = dense 4 | b = reshape 6x4x4 | c = transpose 1,0,2 | concat axis 1 from a c",
    "input 5x6x3 | dense 4 | pad 1,0,2 0,3,1 | slice 0,8,1 6,0,6 step 2,-3,1 | transpose 2,0,1 softmax",
    "input 2 | dense 3 | features x2,x1^2,x1*x3,sin(x1),sin(6*x2),x3 | dense 4 tanh | dense 2",
    "input 5x4x3 | dense 19 | prelu | dense 7 | prelu 1 | dense 3 | prelu 4x3 | dense 2 | prelu 5x4x2",
    "input 5x4x3 | rescale centered | dense 18 | dropout 0.3 channels"
    " | a = tanh | b = dropout 0.3 samples | c = dropout 0.3 samples from a | add from b c | prelu 1",
    "input 9x8x3 | conv 24 3x3 frozen bias | conv 24 3x3 same tanh frozen weight"
    " | batchnorm frozen weight,bias"
    " | conv 5 1x1 tanh frozen weight | batchnorm frozen mean,variance"
    " | dense 4 nobias tanh | batchnorm frozen weight",
    "input 200 | dense 210 tanh frozen bias | dense 190 tanh frozen weight | dense 3 frozen weight",
    "input 5x3 | rnn 35 | rnn 3 relu reverse twobias | lstm 19 twobias | lstm 2 nobias reverse last",
    "input 4x2 | a = gru 17 twobias | b = gru 5 resetbefore reverse from input | concat from a b"
    " | gru 33 resetbefore twobias frozen recurrent_weight | gru 2 nobias last",
    "input 3x5 | a = dense 19 sigmoid | function log | b = function clip -0.9,inf"
    " | c = function pow 1.5 from a | divide from b c"
    " | d = reduce logsumexp keep | power from a d | e = maximum from power c"
    " | minimum from e a | reduce norm axes 0",
    "input 3x4x2 | a = dense 5 | b = reduce max axes 0,2 keep | c = reduce product axes 1 keep from a"
    " | d = reduce mean axes 0,1 from a | e = reduce argmin keep from a | add from b c d e"
    " | reduce min axes 0 | reduce sum axes 0,1",
    "input 3x4x2 | dense 6 | convtranspose 19 3x4 same stride 2 tanh"
    " | convtranspose 4 2x1 pad=1,-1,0,-2 stride 3"
    " | convtranspose 6 2x2 stride 2x1 dilation 2 groups 2 nobias | convtranspose 6 2x3 pad=1 groups 6",
    "input 1x1x2 | dense 3 | convtranspose 2 4x3 same stride 3x2 dilation 2",
    "input 5x4x2 | dense 19 | resize scale 1.5,2 | resize 9x5 align corners | resize 4x7 area"
    " | resize 6x5 bicubic | resize 5x8 nearest align origin round floor | resize 3x3 antialias inside",
    "input 4x3x2 | dense 18 | groupnorm 3 | responsenorm 3 alpha 0.9 | scale | groupnorm nobias epsilon 0.1"
    " | responsenorm 2 alpha 2 beta 0.5 offset 2",
    "input 3x4x2 | dense 3 | pad 2,0,0 1,3,0 reflect | pad 0,2,1 1,0,0 edge | pad 1,0,0 0,1,0 wrap"
    " | a = gather 2,0,2,1 axis 1 | n = noise 0.3 | add from a n",
    "input 3x2 | d = dense 19 | a = quantize 0.25 zeropoint 1 range -2,5 | b = quantize 0.0078125 from d"
    " | c = quantize 0.0625 zeropoint 9 range 0,255 from d | concat from a b c",
]
SEQUENCE_ARCHITECTURES = [
    "input 7 int | e = embedding 11 19 | positions 9 | layernorm | unembedding 11 bias tied weight to e",
    "input 6 int | embedding 5 6 | p = positions 6 padding 0 from embedding input"
    " | s = sinusoidal padding 1 halves from p input | q = dense 6"
    " | a = attention 2 causal padding 0 from q s s input | timemean padding 0 from a input | rmsnorm",
    "input 37x5 | x = sinusoidal theta 50 | dense 40 | q = rotary 10 | dense 20 from x"
    " | k = rotary 10 interleaved theta 100 | v = dense 38 from x"
    " | attention 4 causal dropout 0.3 from q k v",
    "input 6 int | e = embedding 3 5 | a = lasttoken padding 0 from e input | b = lasttoken from e"
    " | add from a b | dense 3",
    "input 3x4 | q = dense 3 | classtoken | k = layernorm nobias epsilon 0.1 | v = dense 33"
    " | a = attention 3 scale 0.7 from q k v | b = attention 1 causal from q k v | add from a b | timemean",
    "input 2x3x5 | a = dense 17 | b = dense 17 | c = matmul transposed from a b | matmul from c a"
    " | rmsnorm frozen | unembedding 1900",
    "input 19x3 | dense 270 tanh | dense 790 | unembedding 41 bias",
    "input 9 int | e = embedding 3 6 | tokentypes 1 from e input | rotary 6 factor 4",
]
"""An integer input takes `draw_samples`."""
ACTIVATIONS = [f"input 5 | dense 21 {name} | dense 3" for name in ACTIVATION_SPECS]
ACTIVATIONS += [
    f"input 5 | dense 21 {name} 0.2" for name, each in ACTIVATION_SPECS.items() if each.default_parameter
]


def generate_architecture(seed):
    """Convolutions and pools of irregular shapes."""
    rng = np.random.default_rng(seed)

    def draw_pair(low, high):
        return "x".join(map(str, rng.integers(low, high + 1, 2)))

    def draw_channels():
        return rng.choice([1, 2, 7, 8, 13, 24, 37])

    layers = [
        f"input {draw_pair(7, 15)}x{draw_channels()}",
        f"conv {draw_channels()} {draw_pair(1, 4)} valid stride {draw_pair(1, 2)}",
    ]
    for _ in range(2):
        layers.append(
            f"conv {draw_channels()} {draw_pair(1, 7)} same stride {draw_pair(1, 3)} "
            f"dilation {draw_pair(1, 2)} tanh"
        )
        layers.append(f"{rng.choice(['maxpool', 'avgpool'])} {draw_pair(1, 3)} same stride {draw_pair(1, 2)}")
    return " | ".join(layers)


def build_network(text, normalization=NO_NORMALIZATION):
    """With every tensor random: zero biases and unit scales would hide errors."""
    network, rng = initialize_network(parse_architecture(text)), np.random.default_rng(1)
    weights = {layer: {} for layer in network.weights}
    for layer, name, tensor in network.iter_tensors():
        constant = tensor.min() == tensor.max()
        weights[layer][name] = tensor + constant * rng.uniform(-0.4, 0.4, tensor.shape)
    return Network(network.graph, weights, normalization)


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def draw_samples(graph, count, seed=0):
    """Token ids for an integer input, and otherwise normal values."""
    if graph.input_spec.is_integer:
        index_count = graph.get_index_count(graph.input.name)
        return np.random.default_rng(seed).integers(0, index_count, (count, *graph.input_shape))
    return draw_normal(count, *graph.input_shape, seed=seed)


def assert_close(actual, expected, message="", tolerance=2e-5):
    """The absolute tolerance is `tolerance` times the largest expected magnitude."""
    expected = expected.detach().numpy() if hasattr(expected, "detach") else np.asarray(expected)
    assert np.shape(actual) == expected.shape, message
    bound = tolerance * max(np.abs(expected).max(), 1e-2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=message, equal_nan=False)
