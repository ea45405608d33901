"""Opening any MODEL: a gallery name, architecture text, or a file or directory."""

import difflib
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from visnet.data.normalization import get_read_normalization
from visnet.errors import VisnetError, require
from visnet.formats.gallery import GALLERY, load_gallery_model
from visnet.formats.huggingface.directory import find_model_directory, is_hub_name, is_weight_file
from visnet.model.architecture_text import format_architecture, is_architecture_text, parse_architecture
from visnet.model.initializers import initialize_network
from visnet.model.model import Model
from visnet.model.provenance import UNTRAINED
from visnet.model.recipe import TrainingState, choose_default_recipe
from visnet.progress import Progress, ignore_progress
from visnet.shell import format_command

if TYPE_CHECKING:
    from visnet.formats.checkpoints.checkpoint import Checkpoint
    from visnet.formats.inference.proposal import ArchitectureProposal

AUTO_ARCHITECTURE = "auto"


class MissingArchitectureError(VisnetError):
    """A file has weights but no architecture. The message gives the most probable one."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from visnet.formats.inference.templates import propose_architecture

        self.checkpoint = checkpoint
        self.proposal: ArchitectureProposal | None = None
        self.failure_reason = ""
        """Why there is no proposal."""
        prefix = _describe_missing_architecture(checkpoint)
        try:
            self.proposal = propose_architecture(checkpoint)
        except VisnetError as error:
            self.failure_reason = str(error)
            super().__init__(f"{prefix} with --arch. {error} It holds:\n{checkpoint.format_listing()}")
            return
        text = self.proposal.to_text()
        quoted = f'"{text}"' if set(text).isdisjoint('"$`\\!%') else format_command([text])
        super().__init__(
            f"{prefix}. Its shapes suggest:\n\n  --arch {quoted}\n\n"
            f"Guessed: {'; '.join(self.proposal.guesses)}.\n"
            f"To accept the guesses, add: --arch {AUTO_ARCHITECTURE}\n"
            "To test the guesses on labeled data, run: visnet rank MODEL --data DATA"
        )

    def accept_proposal(self) -> Model:
        """The weights in the proposed architecture. Raises this error if there is no proposal."""
        from visnet.formats.inference.assign import restore_model

        if self.proposal is None:
            raise self
        return restore_model(self.checkpoint, self.proposal.to_text())


def _describe_missing_architecture(checkpoint: Checkpoint) -> str:
    from visnet.data.open import is_data_file

    if is_data_file(checkpoint.path):
        return (
            f"{checkpoint.title} looks like a data set, not a model: give it as the data (--data). "
            "If it holds weights, their architecture must be given"
        )
    module = checkpoint.unsupported_module
    content = f"{module}, which visnet cannot reproduce" if module else "only weights"
    return f"{checkpoint.title} holds {content}, so its architecture must be given"


def open_model(
    source: str | os.PathLike[str], *, arch: str | None = None, progress: Progress = ignore_progress
) -> Model:
    """`arch` is the architecture of a weights-only file. Omitting it raises MissingArchitectureError.

    With `arch="auto"`, such a file takes the architecture that the error would propose.
    """
    return open_model_with_notes(source, arch, progress)[0]


def open_model_with_notes(
    source: str | os.PathLike[str], arch: str | None, progress: Progress
) -> tuple[Model, tuple[str, ...]]:
    """As `open_model`, with notes for the user on what `arch="auto"` guessed."""
    is_auto = arch == AUTO_ARCHITECTURE
    try:
        return _open_source(source, None if is_auto else arch, progress), ()
    except MissingArchitectureError as error:
        if not (is_auto and error.proposal):
            raise
        model, guesses = error.accept_proposal(), "; ".join(error.proposal.guesses)
        return model, (f"Guessed: {guesses}.", f"Using the proposed architecture: {model.given_architecture}")


def _open_source(source: str | os.PathLike[str], arch: str | None, progress: Progress) -> Model:
    if isinstance(source, str) and (source in GALLERY or is_architecture_text(source)):
        require(arch is None, "--arch applies to a weights-only file, and this model is not a file.")
        if source in GALLERY:
            return load_gallery_model(source)
        network = initialize_network(parse_architecture(source))
        recipe, state = choose_default_recipe(network.graph), TrainingState(provenance=UNTRAINED)
        return Model(network, scaling_known=False, recipe=recipe, state=state, initial_network=network)

    from visnet.formats.inference.assign import restore_model
    from visnet.formats.readers import read_model_file

    if is_hub_name(source):
        from visnet.formats.huggingface.download import download_model

        require(arch is None, f"{source} holds its own architecture. Open it without --arch.")
        source = download_model(str(source), progress)
    path = _resolve_existing_path(source)
    if arch is None and (directory := find_model_directory(path)):
        from visnet.formats.huggingface.load import is_supported, read_model_directory

        # The weights of another family may still be given an architecture.
        if not is_weight_file(path) or is_supported(directory):
            return read_model_directory(directory, progress)
    # With an architecture, a SavedModel is read as the checkpoint that it contains.
    has_variables = arch is not None and (path / "variables" / "variables.index").is_file()
    content = read_model_file(path / "variables" if has_variables else path, progress)
    if isinstance(content, Model):
        require(arch is None, f"{Path(source).name} holds its own architecture. Open it without --arch.")
        return content
    if not (arch or content.architecture or content.manifest):
        raise MissingArchitectureError(content)
    return restore_model(content, arch)


def load_weights_from_file(
    model: Model, path: str | os.PathLike[str], progress: Progress = ignore_progress
) -> Model:
    """`model` with the weights of any model file that has the same layers."""
    from visnet.formats.inference.assign import create_checkpoint
    from visnet.formats.readers import read_model_file

    content = read_model_file(_resolve_existing_path(path), progress)
    if isinstance(content, Model):
        updated = _copy_normalization(
            load_checkpoint_weights(model, create_checkpoint(content, Path(path))), content
        )
        return replace(updated, state=TrainingState(provenance=content.state.provenance))
    return load_checkpoint_weights(model, content)


def load_checkpoint_weights(model: Model, checkpoint: Checkpoint) -> Model:
    """Return `model` with the weights of `checkpoint`, and its own feature and class names.

    Its normalization is marked as unknown, unless the file records one.
    """
    from visnet.formats.inference.assign import restore_model

    loaded = restore_model(checkpoint, format_architecture(model.network.graph))
    graph = loaded.network.graph.with_scopes(model.network.graph.scopes)
    network = replace(loaded.network, graph=graph, normalization=model.network.normalization)
    encoding = replace(
        model.encoding, pixel_scaling=get_read_normalization(model) if model.scaling_known else None
    )
    state = TrainingState(provenance=loaded.state.provenance)
    updated = replace(model, network=network, encoding=encoding, scaling_known=False, state=state, curves={})
    return _copy_normalization(updated, loaded)


def _copy_normalization(model: Model, source: Model) -> Model:
    if not source.scaling_known:
        return model
    network = replace(model.network, normalization=source.network.normalization)
    encoding = replace(
        model.encoding,
        target_scaling=source.encoding.target_scaling,
        pixel_range=source.encoding.pixel_range,
        pixel_scaling=source.encoding.pixel_scaling,
    )
    return replace(model, network=network, encoding=encoding, scaling_known=True)


def reload_model(model: Model, path: Path) -> Model:
    """Reload `model` from `path`, keeping what the file does not record, such as names and normalization."""
    reloaded = open_model(path, arch=model.given_architecture)
    old_graph, new_graph = model.network.graph, reloaded.network.graph
    if (old_graph.input_shape, old_graph.output_shape) != (new_graph.input_shape, new_graph.output_shape):
        return reloaded
    network = replace(reloaded.network, normalization=model.network.normalization)
    return _copy_normalization(
        replace(model, network=network, state=reloaded.state, curves=reloaded.curves), reloaded
    )


def _resolve_existing_path(source: str | os.PathLike[str]) -> Path:
    """A TensorFlow checkpoint may be named by the prefix of its files."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises for `~nobody`.
    if os.path.exists(path) or os.path.exists(f"{path}.index"):  # noqa: PTH110 - Path.exists raises for long names.
        return path
    close_matches = difflib.get_close_matches(str(source).lower(), GALLERY, n=1)
    hint = f"Did you mean {close_matches[0]}?" if close_matches else f"The gallery has: {', '.join(GALLERY)}."
    raise VisnetError(f"There is no file or gallery model called {source}. {hint}")
