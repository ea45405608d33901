import random

import pytest

from visnet.errors import VisnetError
from visnet.formats.gallery import GALLERY
from visnet.model.architecture_text import format_architecture, parse_architecture
from visnet.model.element import ElementRef
from visnet.model.graph import Graph, Layer
from visnet.ops import OPS, Add, Dense, Input

IRIS = "input 4 | dense 2 tanh | dense 3 softmax"
EVERY_OP = """input 9x8x4
conv 6 3x2 pad=1,0,2,1 stride 2x1 dilation 1x2 groups 2 nobias leakyrelu 0.2 frozen muted 1,3
a = batchnorm epsilon 0.001 momentum 0.01 | b = rescale percell | add relu from a b | multiply from a add
concat axis 1 from a multiply | maxpool 2 same stride 1 | avgpool 2x3 countpad | pad 0,1,0 1,0,0
slice 0,0,0 9,9,9 step 1,2,1 | transpose 1,0,2 | g = globalmaxpool | globalavgpool from a | dropout 0.3
prelu 1 frozen weight untrainable 'a b' | dropout 0.1 channels | batchnorm biased frozen bias,mean,variance
reshape -1x6 from a | rnn 2 relu reverse | lstm 3 twobias padding 0 zeropadded hardgates 0.2
gru 2 resetbefore last nobias frozen recurrent_weight
ids = input 5 int | e = embedding 7 4 | positions 9 padding 0 from e ids | sinusoidal theta 9 halves
tokentypes 3 from e ids | rotary 2 factor 8 wavelengths 4,16
classtoken | n = layernorm nobias | r = rotary 2 interleaved | t = attention 2 causal scale 2 from r r n
lasttoken | matmul transposed from t n | timemean | rmsnorm epsilon 0.1 | unembedding 3 bias
features x1,x2^2,x1*x3,sin(6*x2) | quantize 0.1 | quantize 0.5 zeropoint 3 range 0,15
f = function clip -1,inf | divide from f f | power from f f | maximum from f f | minimum from f f
reduce norm axes 0 keep | convtranspose 2 3x3 pad=1,-1,0,0 stride 2 from a | groupnorm 2 nobias | scale
resize scale 1.5 bicubic align corners cubic -0.5 | responsenorm 3 beta 0.5 | gather 1,1,0 axis 0 | noise 2
upsample 2 from a | globalmaxpool | gelu | reshape 1x2x3 | flatten chw | unsupported 5 op LSTM | dense 2"""


def test_mnist_cnn_has_its_published_parameter_count():
    graph = parse_architecture(GALLERY["mnist-cnn"].architecture)
    assert graph.count_parameters() == 3_274_634
    assert list(graph.shapes) == [
        "input",
        "conv1",
        "pool1",
        "conv2",
        "pool2",
        "flatten",
        "hidden",
        "dropout",
        "output",
    ]


def test_every_op_round_trips():
    graph = parse_architecture(EVERY_OP)
    assert {layer.op.keyword for layer in graph} == set(OPS)
    assert parse_architecture(format_architecture(graph)) == graph


@pytest.mark.parametrize("name", ["a|b", "it's", 'say "hi"', "x;y\nz", "from", "=", "<b>ü</b>", "#1", "a\\"])
def test_any_name_round_trips(name):
    layers = [Layer("in", Input((2,))), Layer(name, Dense(2), ("in",)), Layer("z", Add(), (name, "in"))]
    graph = Graph(tuple(layers))
    assert parse_architecture(format_architecture(graph)) == graph


@pytest.mark.parametrize(
    "typed",
    [
        "INPUT 4 | Dense 2 Tanh | DENSE 3 SoftMax",
        "input 4|dense 2 tanh|dense 3 softmax|",
        "\r\ninput 4\r\n\r\n\tdense  2\ttanh\r\ndense 3 softmax\r\n",
        "input 4; dense 2 tanh; dense 3 softmax",
        "\ufeffinput\u00a04 | dense 2 tanh | dense 3 softmax",
        "# iris\ninput 4  # sepals | petals\ndense 2 tanh\ndense 3 softmax",
    ],
)
def test_case_whitespace_separators_and_comments_are_accepted(typed):
    assert parse_architecture(typed) == parse_architecture(IRIS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Write the layers"),
        ("dense 3 | dense 2", "starts with an input"),
        ("input 4 | dence 3", "Did you mean dense"),
        ("input 4 | dense", "units is missing"),
        ("input 4 | dense 0", "'0' was not understood"),
        ("input 4 | conv 2 3x3", "needs an image"),
        ("input 4x4x1 | conv 2 5x5", "5x5 window does not fit its 4x4 input"),
        ("input 4x4x1 | conv 2 3x3 stride", "'stride' needs a value"),
        ("input 4 | dropout 1", "rate is a probability"),
        ("input 4 | dense 3 | add from input hidden", "differ in shape: 4 and 3"),
        ("input 4 | dense 3 from nowhere", "no earlier layer is named nowhere"),
        ("input 100000 | dense 100000", "limit"),
    ],
)
def test_invalid_text_raises_a_specific_error(text, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(text)


def test_mutated_text_round_trips_or_raises_visnet_error():
    rng = random.Random(0)
    words = [*EVERY_OP.replace("\n", " | ").split(), "0", "-1", "1e400", "nan", "'", "9" * 30, "x", "²"]
    parsed_count = 0
    for _ in range(3000):
        text = EVERY_OP.replace("\n", " | ").split()
        text[rng.randrange(len(text))] = rng.choice(words)
        try:
            graph = parse_architecture(" ".join(text))
        except VisnetError:
            continue
        parsed_count += 1
        assert parse_architecture(format_architecture(graph)) == graph
    assert parsed_count > 20


def test_element_references_are_parsed():
    graph = parse_architecture(IRIS)
    assert ElementRef.parse("hidden[0]", graph) == ElementRef("hidden", (0,))
    assert ElementRef.parse(" output.weight [1, 2]", graph) == ElementRef("output", (1, 2), "weight")
    with pytest.raises(VisnetError, match="hidden has shape 2, indexed from 0"):
        ElementRef.parse("hidden[2]", graph)
    with pytest.raises(VisnetError, match="nearest names are: hidden"):
        ElementRef.parse("hiden[0]", graph)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("dense 2 nobias frozen bias", "no bias to freeze"),
        ("batchnorm frozen mean", "only be frozen together"),
        ("features x1,x5", "it reads x5, but its input ends at x4"),
        ("features x0", "was not understood"),
        ("prelu 3", "must be 1 or the last axes of 4"),
        ("dense 2 untrainable", "needs a value"),
    ],
)
def test_invalid_training_settings_are_explained(layer, message):
    with pytest.raises(VisnetError, match=message):
        parse_architecture(f"input 4 | {layer}")
