"""The Python API, which the `visnet` package re-exports."""

from typing import Any

from visnet.arrays import Array
from visnet.model.model import Model


def _draw_svg(model: Model) -> str:
    from visnet.api.rendering import render_svg

    return render_svg(model)


def _encode_frame(model: Model, frame: object) -> Array:
    from visnet.data.tables.frame_datasets import encode_frame

    return encode_frame(model, frame)


def _read_samples(model: Model, source: Any) -> tuple[Model, Array]:
    from visnet.api.prediction import read_samples

    return read_samples(model, source)


Model.read_samples = _read_samples
Model.draw_svg = _draw_svg
Model.encode_frame = _encode_frame
