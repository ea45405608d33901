"""The mapping between the user's columns and units and the network's inputs and outputs."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from visnet.arrays import Array, Floats, Shape
from visnet.model.image_transform import ImageTransform
from visnet.model.network import NO_NORMALIZATION, Normalization
from visnet.model.precision import FloatType, get_raw_dtype
from visnet.model.tokenizer import Tokenizer

MISSING = "(missing)"
"""The category of an empty cell, in a column that had some."""


def parse_column_name(name: str) -> str | int:
    """Return the number, counted from 1, of a column that had no header, and otherwise `name`."""
    unnamed = re.fullmatch(r"column (\d{1,9})", name)
    return int(unnamed[1]) if unnamed else name


@dataclass(frozen=True)
class FeatureColumn:
    """A feature column. A numeric one is a single input, and a categorical one is one-hot encoded."""

    name: str
    categories: tuple[str, ...] = ()
    """The input of a row's category is 1, and the others are 0."""
    fill: float = 0.0
    """The value imputed for a missing number: the median of the training rows."""

    @property
    def width(self) -> int:
        return len(self.categories) or 1

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} = {category}" for category in self.categories) or (self.name,)


@dataclass(frozen=True)
class Encoding:
    target_scaling: Normalization = NO_NORMALIZATION
    """Regression targets become (target - mean) / deviation, with scalar, per-channel or per-output values.
    """
    columns: tuple[FeatureColumn, ...] = ()
    """In the order of the network's inputs. Empty unless it was trained on a table."""
    target_name: str = ""
    pixel_range: tuple[float, float] = (0.0, 255.0)
    """The raw values of black and of white in the training images."""
    input_pixel_ranges: tuple[tuple[float, float], ...] = ()
    """For a network with several inputs, the `pixel_range` of each. Empty if all have the default."""
    light_on_dark: bool | None = None
    """Whether the training images were light on black, as in MNIST. None if unknown."""
    image_bit_depth: int | None = None
    """Significant bits of the 16-bit image files that it was trained on. None if there were none."""
    reader_version: int = 1
    """The version of the table reader's rules that produced `columns`. Version 1 files omit it."""
    pixel_scaling: Normalization | None = None
    """Maps pixels of 0 to 255 to the raw input, if that mapping is known. It overrides `pixel_range`."""
    follows_image_size: bool = False
    """Whether an image file keeps its own size, because the model's source declares none."""
    image_transform: ImageTransform | None = None
    """How the model's source resizes and crops an image. If None, the largest central region is scaled."""
    token_classes: tuple[str, ...] = ()
    """For a network that classifies each token, the name of each index on its output's last axis."""
    answers_questions: bool = False
    """Whether the output holds, for each token, the logits that an answer starts and ends there."""
    output_classes: tuple[tuple[str, ...], ...] = ()
    """For a network with several outputs, the class names of each. Those of a regression are empty."""
    tokenizer: Tokenizer | None = None
    """Maps text to the token ids that the network takes."""
    context_length: int | None = None
    """The number of tokens, or of a series' rows, in each training sample."""
    sequence_length: int | None = None
    """Set if every training text had this many tokens. Generation then ends there by default."""
    sequence_columns: tuple[str, ...] = ()
    """The table's column of text or, for a forecast, the column of each channel, starting with the target."""

    @property
    def is_forecast(self) -> bool:
        return bool(self.sequence_columns) and self.tokenizer is None

    @property
    def source_target(self) -> str | int | None:
        """The target column's name or number. None if the data is not a table."""
        return parse_column_name(self.target_name) if self.target_name else None

    @property
    def source_features(self) -> tuple[str | int, ...]:
        """The name or number of each feature column, before one-hot encoding."""
        return tuple(map(parse_column_name, self.sequence_columns or (each.name for each in self.columns)))

    def list_column_slices(self) -> list[tuple[FeatureColumn, slice]]:
        """Each column with its slice of the network's inputs."""
        ends = np.cumsum([column.width for column in self.columns]).tolist()
        return [(each, slice(end - each.width, end)) for each, end in zip(self.columns, ends, strict=True)]

    def matches_output(self, shape: Shape) -> bool:
        return self.target_scaling.matches_channels(shape[-1]) or self.target_scaling.matches_channels(
            math.prod(shape)
        )

    def encode_targets(self, targets: Floats) -> Floats:
        """Normalize `targets` from their original units. They may be flattened."""
        return self._map_outputs(targets, lambda rows, mean, std: (rows - mean) / std, np.float32)

    def decode_outputs(self, outputs: Floats) -> Floats:
        """Denormalize `outputs` to the target's original units. They may be flattened."""
        dtype = get_raw_dtype(self.target_scaling)
        return self._map_outputs(outputs, lambda rows, mean, std: rows * std + mean, dtype)

    def _map_outputs(
        self, values: Floats, formula: Callable[[Array, Array, Array], Array], dtype: FloatType
    ) -> Array:
        if self.target_scaling == NO_NORMALIZATION:
            return values
        mean, std = np.broadcast_arrays(self.target_scaling.mean, self.target_scaling.deviation)
        return formula(values.reshape(-1, len(mean)), mean, std).reshape(values.shape).astype(dtype)
