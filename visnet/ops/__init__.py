"""The layer types. Defining an op adds it to OPS, which enables its architecture text and saving."""

from visnet.ops.activation import ACTIVATION_SPECS, LINEAR, Activation
from visnet.ops.attention import Attention
from visnet.ops.base import NO_INDEX, OPS, Dependencies, DependencyRole, Op, OpInputs
from visnet.ops.conv import Conv
from visnet.ops.conv.transposed import ConvTranspose
from visnet.ops.dense import Dense
from visnet.ops.elementwise import Add, Affine, Dropout, Identity, Multiply
from visnet.ops.embedding import Embedding, Unembedding
from visnet.ops.features import Features
from visnet.ops.functions import Divide, Function, Maximum, Minimum, Power
from visnet.ops.group_norm import GroupNorm
from visnet.ops.layer_norm import LayerNorm, RMSNorm
from visnet.ops.matmul import MatMul
from visnet.ops.movement import Concatenate, Flatten, Gather, Pad, Reshape, Slice, Transpose, Upsample
from visnet.ops.noise import Noise
from visnet.ops.normalization import BatchNorm
from visnet.ops.parameters import ParameterSpec
from visnet.ops.placeholder import Input, Unsupported
from visnet.ops.pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from visnet.ops.positions import LearnedPositions, RotaryPositions, SinusoidalPositions
from visnet.ops.prelu import PReLU
from visnet.ops.quantize import Quantize
from visnet.ops.recurrent import GRU, LSTM, RNN
from visnet.ops.reduce import Reduce
from visnet.ops.resize import Resize
from visnet.ops.response_norm import LocalResponseNorm
from visnet.ops.scale import Scale
from visnet.ops.sequence_summary import ClassToken, LastToken, TimeMean
from visnet.ops.token_types import TokenTypes

__all__ = [
    "ACTIVATION_SPECS",
    "GRU",
    "LINEAR",
    "LSTM",
    "NO_INDEX",
    "OPS",
    "RNN",
    "Activation",
    "Add",
    "Affine",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "ClassToken",
    "Concatenate",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dependencies",
    "DependencyRole",
    "Divide",
    "Dropout",
    "Embedding",
    "Features",
    "Flatten",
    "Function",
    "Gather",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Identity",
    "Input",
    "LastToken",
    "LayerNorm",
    "LearnedPositions",
    "LocalResponseNorm",
    "MatMul",
    "MaxPool",
    "Maximum",
    "Minimum",
    "Multiply",
    "Noise",
    "Op",
    "OpInputs",
    "PReLU",
    "Pad",
    "ParameterSpec",
    "Power",
    "Quantize",
    "RMSNorm",
    "Reduce",
    "Reshape",
    "Resize",
    "RotaryPositions",
    "Scale",
    "SinusoidalPositions",
    "Slice",
    "TimeMean",
    "TokenTypes",
    "Transpose",
    "Unembedding",
    "Unsupported",
    "Upsample",
]
