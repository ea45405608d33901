"""Decodes a directory of images, with a subdirectory for each class, into a data set."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import batched, compress
from operator import or_
from pathlib import Path

import numpy as np

from visnet.arrays import Array, format_shape
from visnet.data.dataset import Dataset, Samples
from visnet.data.images.bit_depth import NO_BIT_DEPTHS, BitDepths
from visnet.data.images.decode import (
    ImageShape,
    UnreadableImageError,
    decode_image,
    get_image_transform,
    get_model_bit_depths,
    resize_and_crop,
)
from visnet.data.images.directory_layout import (
    ClassFiles,
    ImageLayout,
    find_image_layout,
    format_path,
    join_first,
)
from visnet.data.images.preprocess import get_image_shape
from visnet.data.names import format_names
from visnet.data.options import DataOptions
from visnet.data.readers.idx import MAX_ARRAY_BYTES
from visnet.data.splits.assignment import split_samples
from visnet.errors import require
from visnet.formatting import format_count
from visnet.model.encoding import Encoding
from visnet.model.image_transform import ImageTransform
from visnet.model.model import Model
from visnet.progress import Progress, ignore_progress

MAX_DEFAULT_SIDE = 64
"""The maximum image side for a new network. An existing network uses its own input size."""
SHAPE_SAMPLE_COUNT = 64
IMAGES_PER_PROGRESS_REPORT = 64
MAX_DECODER_THREADS = 8


@dataclass(frozen=True, eq=False)
class _DecodedFiles:
    pixels: Array
    """[readable file, height, width, channels] uint8."""
    failures: dict[Path, str]
    """Unreadable file → the reason."""
    bit_depths: BitDepths


def read_image_directory(directory: Path, options: DataOptions, progress: Progress) -> Dataset:
    layout = find_image_layout(directory, options.test_data, progress)
    shape = _infer_shape(layout.splits[0], progress)
    return _build_dataset(directory, layout, shape, NO_BIT_DEPTHS, options, progress)


def _infer_shape(classes: ClassFiles, progress: Progress) -> ImageShape:
    """The most frequent size in a sample of the files, with three channels if any of them has color."""
    paths = [path for paths in classes.values() for path in paths]
    sizes, channels = Counter[tuple[int, int]](), 1
    for path in paths[:: max(1, len(paths) // SHAPE_SAMPLE_COUNT)]:
        progress("Reading images", None)
        try:
            image = decode_image(path, 2 * MAX_DEFAULT_SIDE).image
        except UnreadableImageError:
            continue  # _decode_files reports it.
        scale = min(1, MAX_DEFAULT_SIDE / max(image.size))
        sizes[max(1, round(image.height * scale)), max(1, round(image.width * scale))] += 1
        image.thumbnail((MAX_DEFAULT_SIDE, MAX_DEFAULT_SIDE))
        if np.ptp(np.asarray(image.convert("RGB")), axis=-1).any():
            channels = 3
    return (*sizes.most_common(1)[0][0], channels) if sizes else (MAX_DEFAULT_SIDE, MAX_DEFAULT_SIDE, 3)


def _build_dataset(
    directory: Path,
    layout: ImageLayout,
    shape: ImageShape,
    min_depths: BitDepths,
    options: DataOptions,
    progress: Progress,
    transform: ImageTransform | None = None,
) -> Dataset:
    paths = [path for classes in layout.splits for files in classes.values() for path in files]
    decoded = _decode_files(paths, shape, min_depths, progress, transform)
    labels = [
        [name for name, files in classes.items() for path in files if path not in decoded.failures]
        for classes in layout.splits
    ]
    notes = [*_describe_failures(decoded.failures, directory), *layout.notes]
    require(
        len(set(labels[0])) >= 2 and all(labels),
        f"{directory} needs readable images of two or more classes, and in each split. {' '.join(notes[:1])}",
    )
    names = sorted(set().union(*labels))
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    class_indices = {name: index for index, name in enumerate(names)}
    samples = [
        Samples(pixels, np.array([class_indices[name] for name in split_labels], np.int32))
        for pixels, split_labels in zip(np.split(decoded.pixels, [len(labels[0])]), labels, strict=False)
    ]
    train, test, assignment = split_samples(samples, options)
    conversion = f"read as {format_shape(shape)}; one of another shape is scaled and center-cropped"
    notes.append(f"Each image is {transform.describe() if transform else conversion}.")
    bit_depths = decoded.bit_depths
    notes += bit_depths.format_notes()
    if unseen := sorted(set(names) - set(labels[0])):
        notes.append(
            f"Only the test data has {format_names(unseen)}, which the network therefore cannot learn."
        )

    def reload_for_model(model: Model) -> Dataset | None:
        model_shape = get_image_shape(model) or shape
        model_depths = (bit_depths | get_model_bit_depths(model)).select_types(bit_depths)
        model_transform = get_image_transform(model, model_shape)
        if (model_shape, model_depths, model_transform) == (shape, bit_depths, transform):
            return None
        return _build_dataset(
            directory, layout, model_shape, model_depths, options, ignore_progress, model_transform
        )

    return Dataset(
        directory.resolve().name,
        train,
        test,
        class_names=tuple(names),
        encoding=Encoding(image_bit_depth=bit_depths.integer or None, image_transform=transform),
        notes=tuple(notes),
        split_assignment=assignment,
        reload_for_model=reload_for_model,
    )


def _describe_failures(failures: dict[Path, str], directory: Path) -> list[str]:
    items = (f"{format_path(path, directory)} ({reason})" for path, reason in failures.items())
    count = len(failures)
    return (
        [f"Skipped {format_count(count, 'unreadable image')}: {join_first(items, count)}."] if count else []
    )


def _decode_files(
    paths: Sequence[Path],
    shape: ImageShape,
    min_depths: BitDepths,
    progress: Progress,
    transform: ImageTransform | None,
) -> _DecodedFiles:
    """All files get the same bit depths, so that a dark image stays darker than the others."""
    require(
        len(paths) * math.prod(shape) <= MAX_ARRAY_BYTES,
        f"{len(paths):,} images of {format_shape(shape)} exceed the limit of 4 GB. Use fewer of them.",
    )
    pixels = np.empty((len(paths), *shape), np.uint8)
    file_depths, reasons = [NO_BIT_DEPTHS] * len(paths), [""] * len(paths)

    def decode_into_pixels(index: int, depths: BitDepths) -> None:
        try:
            decoded = decode_image(paths[index], None if transform else 2 * max(shape), depths)
        except UnreadableImageError as error:
            reasons[index] = error.reason
        else:
            pixels[index] = resize_and_crop(decoded.image, shape, transform)
            file_depths[index] = decoded.bit_depths

    def decode_all(indices: Sequence[int], depths: BitDepths) -> None:
        with ThreadPoolExecutor(min(MAX_DECODER_THREADS, os.process_cpu_count() or 1)) as pool:
            for number, batch in enumerate(batched(indices, IMAGES_PER_PROGRESS_REPORT, strict=False)):
                progress("Reading images", number * IMAGES_PER_PROGRESS_REPORT / len(indices))
                list(pool.map(decode_into_pixels, batch, [depths] * len(batch)))

    decode_all(range(len(paths)), min_depths)
    shared = reduce(or_, set(file_depths))
    decode_all([index for index, own in enumerate(file_depths) if own != shared.select_types(own)], shared)
    failures = {path: reason for path, reason in zip(paths, reasons, strict=True) if reason}
    # Compacted in place, since a mask would copy up to 4 GB.
    if failures:
        readable = compress(range(len(paths)), (not reason for reason in reasons))
        for destination, source in enumerate(readable):
            pixels[destination] = pixels[source]
    return _DecodedFiles(pixels[: len(paths) - len(failures)], failures, shared)
