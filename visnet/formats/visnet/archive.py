"""The .visnet file: a zip of a JSON manifest and safetensors arrays."""

import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from visnet.arrays import Array
from visnet.errors import VisnetError, require
from visnet.files import write_atomically
from visnet.formats.visnet.manifest import (
    Manifest,
    build_model_from_manifest,
    read_manifest,
    serialize_manifest,
)
from visnet.model.graph import Graph
from visnet.model.model import Model
from visnet.model.network import Network, Weights
from visnet.model.precision import copy_as_float
from visnet.model.recipe import BestWeights

MANIFEST, LESSON = "visnet.json", "lesson/lesson.json"
WEIGHTS, OPTIMIZER, CURVES, EXAMPLE = (
    f"{part}.safetensors" for part in ("weights", "optimizer", "curves", "example")
)
ALTERNATE_WEIGHTS = "alternate-weights.safetensors"
"""Of a run that keeps its best weights: those, or the last step's if the network itself has the best."""
MAX_COMPRESSION_RATIO = 250
"""The limit on unpacked size / file size. It rejects zip bombs, but admits a recompressed file."""

MemberContent = bytes | Mapping[str, Array]
"""A member to write: its bytes, or named arrays."""
MemberReader = Callable[[str], bytes]
"""Returns a member's content by its name."""


def is_visnet(path: Path) -> bool:
    """Decide by the content, or by the suffix if the archive is unreadable."""
    names = _list_member_names(path)
    return path.suffix.lower() == ".visnet" and path.is_file() if names is None else MANIFEST in names


def is_lesson(path: Path) -> bool:
    return LESSON in (_list_member_names(path) or ())


def _list_member_names(path: Path) -> list[str] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except Exception:  # zipfile raises many exception types for a file of another format.
        return None


def write_visnet(model: Model, path: Path) -> None:
    write_members(path, serialize_model(model))


def read_visnet(path: Path) -> Model:
    with open_archive(path) as archive:
        return deserialize_model(archive.read)


def serialize_model(model: Model) -> dict[str, MemberContent]:
    example = {} if model.example is None or model.is_example_private else {"input": model.example}
    arrays: dict[str, MemberContent] = {
        WEIGHTS: _key_by_layer_index(model.network),
        OPTIMIZER: model.state.arrays,
        CURVES: model.curves,
        EXAMPLE: example,
    }
    if best := model.state.best:
        last_weights = best.last_weights if best.is_restored_in(model.network) else None
        arrays[ALTERNATE_WEIGHTS] = _key_by_layer_index(
            replace(model.network, weights=last_weights or best.weights)
        )
    manifest = msgspec.json.format(serialize_manifest(model)).encode()
    return {MANIFEST: manifest} | arrays


def deserialize_model(read: MemberReader) -> Model:
    manifest = read_manifest(read(MANIFEST))
    tensors, optimizer, curves, example = (
        unpack_arrays(read(name)) for name in (WEIGHTS, OPTIMIZER, CURVES, EXAMPLE)
    )
    model = build_model_from_manifest(manifest, lambda graph: _group_by_layer(tensors, graph))
    graph = model.network.graph
    shape = example["input"].shape if example and graph.sizes else graph.input_shape
    graph.bind(**graph.infer_sizes(shape))  # An example of another size must be valid too.
    return replace(
        model,
        example=copy_as_float(example["input"]).reshape(shape) if example else None,
        state=replace(
            model.state,
            step=manifest.step,
            run_start=manifest.run_start,
            arrays=optimizer,
            best=_read_best(read, manifest, model.network),
        ),
        curves=curves,
    )


def _read_best(read: MemberReader, manifest: Manifest, network: Network) -> BestWeights | None:
    if manifest.best is None:
        return None
    step, loss = manifest.best[0], math.nan if manifest.best[1] is None else manifest.best[1]
    require(0 <= step <= manifest.step, f"its best step, {step}, is not between 0 and {manifest.step}.")
    alternate = replace(
        network, weights=_group_by_layer(unpack_arrays(read(ALTERNATE_WEIGHTS)), network.graph)
    )
    if manifest.is_best_restored:
        return BestWeights(step, loss, network.weights, alternate.weights)
    return BestWeights(step, loss, alternate.weights)


def write_members(path: Path, members: Mapping[str, MemberContent], deflated: Collection[str] = ()) -> None:
    """Weights compress poorly, so only the members in `deflated` are compressed."""
    with write_atomically(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            method = zipfile.ZIP_DEFLATED if name in deflated else zipfile.ZIP_STORED
            if isinstance(content, bytes):
                archive.writestr(zipfile.ZipInfo(name), content, method, compresslevel=1)
            else:
                _write_arrays(archive, name, content)


def _write_arrays(archive: zipfile.ZipFile, name: str, arrays: Mapping[str, Array]) -> None:
    """Stream a safetensors member. The library writes only to a path or, at twice the size, to memory."""
    entries, end = {}, 0
    for key, array in arrays.items():
        start, end = end, end + array.nbytes
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        entries[key] = {"dtype": dtype, "shape": array.shape, "data_offsets": (start, end)}
    header = msgspec.json.encode(entries)
    header += b" " * (-len(header) % 8)
    member_info = zipfile.ZipInfo(name)
    member_info.file_size = 8 + len(header) + end
    with archive.open(member_info, "w") as member:
        member.write(len(header).to_bytes(8, "little") + header)
        for array in arrays.values():
            member.write(array.ravel().data)


class BoundedArchive:
    """An archive that is known to unpack to a bounded size."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        members = archive.infolist()
        # zipfile bounds the output of only these two methods.
        require(
            all(each.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members),
            "it was zipped again with a method other than deflate.",
        )
        require(
            sum(each.file_size for each in members) <= MAX_COMPRESSION_RATIO * size,
            f"its contents pass the limit of {MAX_COMPRESSION_RATIO} times the size of the file.",
        )
        self._archive = archive

    def __contains__(self, name: str) -> bool:
        return name in self._archive.NameToInfo

    def read(self, name: str) -> bytes:
        with self._archive.open(name) as stream:
            return stream.read(self._archive.getinfo(name).file_size)


@contextmanager
def open_archive(path: Path) -> Iterator[BoundedArchive]:
    """Open a .visnet file. Any error from it, or from the body of the block, becomes a VisnetError."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield BoundedArchive(archive, path.stat().st_size)
    except VisnetError as error:
        raise VisnetError(f"Could not open {path.name}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise VisnetError(f"{path.name} is damaged or incomplete ({error}). Open another copy.") from error
    except MemoryError:
        raise VisnetError(f"There is not enough memory to open {path.name}.") from None
    except Exception as error:  # The OS, msgspec and safetensors share no base class.
        raise VisnetError(f"Could not open {path.name}: {str(error).rstrip('.')}.") from error


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_arrays(content: bytes) -> dict[str, Array]:
    return safetensors.numpy.load(content)


def _key_by_layer_index(network: Network) -> dict[str, Array]:
    """Each parameter once. Indices replace the layers' names, which are free text."""
    return {
        f"{network.graph.get_index(layer)}.{tensor}": array
        for (layer, tensor), array in network.parameters.items()
    }


def _group_by_layer(tensors: Mapping[str, Array], graph: Graph) -> Weights:
    weights: dict[str, dict[str, Array]] = {}
    for key, array in sorted(tensors.items()):
        index, name = key.split(".", 1)
        weights.setdefault(graph.layers[int(index)].name, {})[name] = array
    return weights
