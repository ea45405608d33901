"""Reading and writing a lesson's members of a .visnet file.

The file's primary model is the first page's. A bundled dataset is stored by name, and any other is embedded.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from visnet.arrays import Array, Shape, merge_windows
from visnet.data.builtin.bundled import load_version_1_mnist_sample
from visnet.data.compatibility import match_model_and_data
from visnet.data.dataset import Dataset, Samples, SlidingWindows
from visnet.data.open import open_data
from visnet.errors import require
from visnet.formats.gallery import GALLERY, load_gallery_model
from visnet.formats.visnet.archive import (
    LESSON,
    MANIFEST,
    MemberReader,
    deserialize_model,
    open_archive,
    pack_arrays,
    serialize_model,
    unpack_arrays,
    write_members,
)
from visnet.formats.visnet.lesson import (
    MAX_DECIMALS,
    GalleryRef,
    Lesson,
    LessonPage,
    ModelWithData,
    PageState,
)
from visnet.formats.visnet.manifest import read_manifest
from visnet.formats.visnet.note_images import require_valid_images, select_referenced_images
from visnet.formats.visnet.page_schema import PageSchema
from visnet.model.encoding import Encoding
from visnet.model.engine.loss import IGNORED_TARGET, are_token_targets
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.precision import copy_as_float
from visnet.model.recording import Target
from visnet.ops.tensor_spec import match_dims

SAMPLES, IMAGE_DIRECTORY = "lesson/samples.safetensors", "lesson/images/"
MAX_PAGE_COUNT, MAX_NOTES_CHARACTERS = 500, 20_000
BUNDLED_DATASETS = ("iris", "mnist-sample", "sort", "shakespeare")
"""Every installation has identical copies of these."""


@dataclass(frozen=True)
class DatasetMetadata:
    """The metadata of an embedded dataset. It contains no path from the author's computer."""

    title: str
    feature_names: tuple[str, ...]
    class_names: tuple[str, ...]
    encoding: Encoding
    has_sliding_windows: bool = False
    """Of the training samples. Windows of token ids are stored as the sequence that they are a view of."""
    is_split_in_order: bool = False
    time_labels: tuple[str, ...] = ()


def is_embedded(dataset: Dataset) -> bool:
    """Whether a lesson's file embeds a copy of `dataset`."""
    return dataset.name not in BUNDLED_DATASETS


def get_dataset_metadata(dataset: Dataset) -> DatasetMetadata:
    return DatasetMetadata(
        dataset.title,
        dataset.feature_names,
        dataset.class_names,
        dataset.encoding,
        isinstance(dataset.train, SlidingWindows),
        dataset.is_split_in_order,
        dataset.time_labels,
    )


def pack_dataset(dataset: Dataset) -> bytes:
    splits = {"train": dataset.train, "test": dataset.test}
    return pack_arrays(
        {
            f"{split}.{name}": merge_windows(array)
            for split, samples in splits.items()
            for name, array in vars(samples).items()
        }
    )


def unpack_dataset(metadata: DatasetMetadata, content: bytes) -> Dataset:
    arrays = unpack_arrays(content)
    train, test = (
        Samples(arrays[f"{split}.inputs"], arrays[f"{split}.targets"]) for split in ("train", "test")
    )
    if metadata.has_sliding_windows:
        length = test.inputs.shape[1]
        train = SlidingWindows(
            *(
                sliding_window_view(each, length) if each.ndim == 1 else each
                for each in (train.inputs, train.targets)
            )
        )
    is_valid = all(_are_samples_valid(each, test, metadata) for each in (train, test))
    require(
        is_valid and len(train) > 0 and len(metadata.time_labels) in (0, len(train) + len(test)),
        f"the arrays of its data, {metadata.title}, have invalid shapes, types or values.",
    )
    return Dataset(
        metadata.title,
        train,
        test,
        metadata.feature_names,
        metadata.class_names,
        metadata.encoding,
        is_split_in_order=metadata.is_split_in_order,
        time_labels=metadata.time_labels,
    )


def _bind_graph(graph: Graph, sample_shape: Shape) -> Graph:
    """`graph` for samples of `sample_shape`, or unchanged if its symbolic sizes cannot match them."""
    return graph.bind(**match_dims(graph.input_spec.dims, sample_shape) or {})


def require_compatible(dataset: Dataset, graph: Graph) -> None:
    """Raise VisnetError unless `dataset`, which was saved after matching, is compatible with `graph`."""
    graph = _bind_graph(graph, dataset.shape)
    output_count, splits = math.prod(graph.output_shape), (dataset.train, dataset.test)
    has_matching_targets = (
        are_token_targets(graph, dataset.train.targets) and dataset.outputs <= graph.output_shape[-1]
        if dataset.train.is_per_token
        else dataset.outputs == (max(2, output_count) if dataset.class_names else output_count)
    )
    require(
        dataset.shape == graph.input_shape
        and has_matching_targets
        and len(dataset.feature_names) in (0, math.prod(dataset.shape))
        and dataset.encoding.matches_output(graph.output_shape)
        and all(
            np.isfinite(dataset.encoding.decode_outputs(merge_windows(each.targets))).all() for each in splits
        ),
        f"its data, {dataset.title}, does not match its network.",
    )


def _are_samples_valid(samples: Samples, reference: Samples, metadata: DatasetMetadata) -> bool:
    inputs, targets, tokenizer = samples.inputs, samples.targets, metadata.encoding.tokenizer
    has_same_shapes = (inputs.shape[1:], targets.shape[1:]) == (
        reference.inputs.shape[1:],
        reference.targets.shape[1:],
    )
    if not (
        has_same_shapes
        and inputs.dtype in (np.uint8, np.int32, np.float32, np.float64)
        and len(targets) == len(inputs)
    ):
        return False
    if inputs.dtype.kind == "f" and not np.isfinite(inputs).all():
        return False
    if samples.is_per_token:
        classes = merge_windows(targets)
        limit = tokenizer.vocabulary_size if tokenizer else np.inf
        return bool(((classes >= IGNORED_TARGET) & (classes < limit)).all())
    if class_count := len(metadata.class_names):
        return (
            targets.dtype == np.int32
            and targets.ndim == 1
            and bool(np.isin(targets, range(class_count)).all())
        )
    return targets.dtype in (np.float32, np.float64) and targets.ndim > 1


@dataclass(frozen=True)
class PageEntry:
    model: int | GalleryRef
    data: int | str | None
    staging: PageSchema


@dataclass(frozen=True)
class LessonManifest:
    """A model or dataset that several pages share is stored once, and referenced by index."""

    data: tuple[DatasetMetadata, ...]
    pages: tuple[PageEntry, ...]


def write_lesson(lesson: Lesson, path: Path) -> None:
    _require_limits([page.state for page in lesson])
    setups = [page.setup for page in lesson]
    models = list(
        dict.fromkeys([setups[0].model, *(setup.model for setup in setups if not setup.gallery_ref)])
    )
    datasets = list(
        dict.fromkeys(each.dataset for each in setups if each.dataset and is_embedded(each.dataset))
    )

    def build_entry(page: LessonPage) -> PageEntry:
        model, dataset, gallery_ref = page.setup.model, page.setup.dataset, page.setup.gallery_ref
        data = None if dataset is None else datasets.index(dataset) if is_embedded(dataset) else dataset.name
        return PageEntry(
            gallery_ref if gallery_ref and model not in models else models.index(model),
            data,
            PageSchema.from_state(page.state),
        )

    manifest = LessonManifest(tuple(map(get_dataset_metadata, datasets)), tuple(map(build_entry, lesson)))
    samples = {f"{index}.input": page.values for index, page in enumerate(lesson)} | {
        f"{index}.target": np.asarray(page.target)
        for index, page in enumerate(lesson)
        if page.target is not None
    }
    members = {
        _get_model_directory(index) + name: content
        for index, model in enumerate(models)
        for name, content in serialize_model(model).items()
    }
    members |= {
        IMAGE_DIRECTORY + name: page.state.images[name]
        for page, entry in zip(lesson, manifest.pages, strict=True)
        for name in entry.staging.images
    }
    text = msgspec.json.format(msgspec.json.encode(manifest, enc_hook=lambda index: index.item()))
    rows = {_get_dataset_member(index): pack_dataset(dataset) for index, dataset in enumerate(datasets)}
    write_members(path, members | {LESSON: text, SAMPLES: pack_arrays(samples)} | rows, deflated=rows)


def read_lesson(path: Path, model: Model) -> Lesson:
    """`model` is the file's primary model. The result is empty for a file that is not a lesson."""
    with open_archive(path) as archive:
        if LESSON not in archive:
            return ()
        manifest = msgspec.json.decode(archive.read(LESSON), type=LessonManifest)
        read_image = cache(lambda name: archive.read(IMAGE_DIRECTORY + name))
        states = [page.staging.to_state(read_image) for page in manifest.pages]
        _require_limits(states)
        load_setup, samples = (
            _create_setup_loader(manifest, model, archive.read),
            unpack_arrays(archive.read(SAMPLES)),
        )
        return tuple(
            _build_page(
                load_setup(page.model, page.data),
                samples[f"{n}.input"],
                samples.get(f"{n}.target"),
                states[n],
            )
            for n, page in enumerate(manifest.pages)
        )


def load_gallery_ref(gallery_ref: GalleryRef) -> Model:
    require(gallery_ref.name in GALLERY, f"it needs the gallery's network {gallery_ref.name}. Update visnet.")
    entry = GALLERY[gallery_ref.name]
    if gallery_ref.trained:
        return load_gallery_model(gallery_ref.name)
    return replace(entry.build_untrained(), title=f"{entry.title}, from new weights")


def _create_setup_loader(
    manifest: LessonManifest, primary_model: Model, read: MemberReader
) -> Callable[[int | GalleryRef, int | str | None], ModelWithData]:
    """Return a function that loads a page's model and dataset, each only once."""

    @cache
    def load_model(source: int | GalleryRef) -> Model:
        if isinstance(source, GalleryRef):
            return load_gallery_ref(source)
        return (
            deserialize_model(lambda name: read(_get_model_directory(source) + name))
            if source
            else primary_model
        )

    @cache
    def load_dataset(source: int | str) -> Dataset:
        if isinstance(source, int):
            return unpack_dataset(manifest.data[source], read(_get_dataset_member(source)))
        require(source in BUNDLED_DATASETS, f"it needs the data set {source}. Update visnet.")
        if source == "mnist-sample" and read_manifest(read(MANIFEST)).version == 1:
            return load_version_1_mnist_sample()
        return open_data(source)

    @cache
    def load_setup(model_source: int | GalleryRef, data_source: int | str | None) -> ModelWithData:
        if data_source is None:
            return ModelWithData(load_model(model_source))
        if isinstance(data_source, str):
            return ModelWithData(*match_model_and_data(load_model(model_source), load_dataset(data_source)))
        require_compatible(load_dataset(data_source), load_model(model_source).network.graph)
        return ModelWithData(load_model(model_source), load_dataset(data_source))

    return load_setup


def _build_page(
    setup: ModelWithData, values: Array, stored_target: Array | None, state: PageState
) -> LessonPage:
    graph, view_state = _bind_graph(setup.model.network.graph, values.shape), state.view_state
    region, selection = view_state.region, view_state.selection
    target: Any = (
        None
        if stored_target is None
        else stored_target.astype(np.int32 if stored_target.dtype.kind == "i" else np.float32)
        if stored_target.ndim
        else int(stored_target)
    )
    require(
        values.shape == graph.input_shape
        and _is_target_valid(target, graph)
        and (selection is None or selection.exists_in(graph))
        and 0 <= view_state.decimals <= MAX_DECIMALS
        and 0 <= (state.dropout_seed or 0) < 2**32
        and (region is None or (min(region[2:]) > 1e-9 and max(map(abs, region)) < 1e3)),
        f"its page “{state.title[:80]}” does not match its network.",
    )
    return LessonPage(setup, copy_as_float(values), target, state)


def _is_target_valid(target: Target | None, graph: Graph) -> bool:
    output_count = math.prod(graph.output_shape)
    if isinstance(target, int):
        return 0 <= target < max(2, output_count)
    is_per_token = target is not None and target.dtype.kind == "i" and target.shape == graph.output_shape[:-1]
    return target is None or is_per_token or target.size == output_count


def _require_limits(states: Sequence[PageState]) -> None:
    require(1 <= len(states) <= MAX_PAGE_COUNT, f"A lesson has from 1 to {MAX_PAGE_COUNT} pages.")
    require(
        all(len(each.title) + len(each.notes) <= MAX_NOTES_CHARACTERS for each in states),
        f"A page holds up to {MAX_NOTES_CHARACTERS:,} characters of notes. Spread them over several pages.",
    )
    for state in states:
        require_valid_images(select_referenced_images(state.notes, state.images))


def _get_model_directory(index: int) -> str:
    return f"lesson/model{index}/" if index else ""


def _get_dataset_member(index: int) -> str:
    return f"lesson/data{index}.safetensors"
