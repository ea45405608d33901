"""`hf:OWNER/NAME`: downloads the files that a model needs into huggingface_hub's cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

import huggingface_hub
from huggingface_hub import constants, errors

from visnet.errors import Cancelled, VisnetError, require
from visnet.formats.huggingface.config import Config
from visnet.formats.huggingface.directory import CONFIG_NAME, HUB_PREFIX, WEIGHT_NAMES, read_json
from visnet.formats.huggingface.load import check_config, is_timm, read_config
from visnet.formats.huggingface.preprocessing import PREPROCESSOR_NAME
from visnet.formats.huggingface.sentence_modules import (
    BASE_SETTINGS_NAME,
    MODEL_SETTINGS_NAME,
    MODULES_NAME,
    list_modules,
)
from visnet.formats.huggingface.tokenizer import GENERATION_NAME
from visnet.progress import Progress


class _ProgressBar:
    """The part of tqdm's interface that an HTTP download uses."""

    def __init__(self, progress: Progress, activity: str, total: int | None, initial: int, **_: Any) -> None:
        self._progress, self._activity, self.total, self.n = progress, activity, total, initial

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, byte_count: int) -> None:
        self.n += byte_count
        self._progress(self._activity, self.n / self.total if self.total else None)


class _Snapshot:
    """One commit of a repository, so that all files belong together."""

    def __init__(self, repository: str, revision: str | None, progress: Progress) -> None:
        self._repository, self._revision, self._progress = repository, revision, progress
        self.directory = self._download(CONFIG_NAME).parent
        self._revision = self.directory.name

    def fetch_file(self, name: str) -> bool:
        """Whether the repository has the file. A failed request raises, and never counts as absence."""
        # The cache also records absent files, so a model that was opened once opens offline.
        cached = huggingface_hub.try_to_load_from_cache(self._repository, name, revision=self._revision)
        if cached is not None or constants.HF_HUB_OFFLINE:
            return isinstance(cached, str)
        try:
            self._download(name)
        except errors.EntryNotFoundError as error:
            if not _is_not_found(error):
                raise
            return False
        return True

    def _download(self, name: str) -> Path:
        activity = f"Downloading {name}"
        self._progress(activity, None)
        create_bar: Any = partial(_ProgressBar, self._progress, activity)
        return Path(
            huggingface_hub.hf_hub_download(
                self._repository, name, revision=self._revision, tqdm_class=create_bar
            )
        )


def download_model(source: str, progress: Progress) -> Path:
    """The directory of `hf:OWNER/NAME[@REVISION]`. Its config is checked before its weights are fetched."""
    repository, _, revision = source.removeprefix(HUB_PREFIX).strip().partition("@")
    with _translate_errors(repository), _disable_xet():
        snapshot = _Snapshot(repository, revision or None, progress)
        config = read_config(snapshot.directory)
        if check_config(config).input_spec.is_integer:
            _fetch_tokenizer(snapshot)
            _fetch_sentence_modules(snapshot)
        elif not is_timm(config):
            snapshot.fetch_file(PREPROCESSOR_NAME)
        _fetch_weights(snapshot, repository)
    return snapshot.directory


def _fetch_tokenizer(snapshot: _Snapshot) -> None:
    for name in ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", GENERATION_NAME):
        snapshot.fetch_file(name)
    if next(filter(snapshot.fetch_file, ("tokenizer.json", "vocab.txt", "vocab.json")), None) == "vocab.json":
        snapshot.fetch_file("merges.txt")


def _fetch_sentence_modules(snapshot: _Snapshot) -> None:
    if not snapshot.fetch_file(MODULES_NAME):
        return
    for name in (BASE_SETTINGS_NAME, MODEL_SETTINGS_NAME):
        snapshot.fetch_file(name)
    for module in list_modules(snapshot.directory):
        snapshot.fetch_file(f"{module.path}/{CONFIG_NAME}")
        if module.kind == "Dense":
            any(snapshot.fetch_file(f"{module.path}/{name}") for name in WEIGHT_NAMES)


def _fetch_weights(snapshot: _Snapshot, repository: str) -> None:
    name = next(filter(snapshot.fetch_file, WEIGHT_NAMES), "")
    require(bool(name), f"{repository} has neither model.safetensors nor pytorch_model.bin.")
    if name.endswith(".json"):
        index = Config(read_json(snapshot.directory, name), name)
        shard_names: dict[str, str] = index.get("weight_map", {}, dict[str, str])
        for shard in sorted(set(shard_names.values())):
            require({*shard}.isdisjoint("/\\:"), f"The shard {shard} lies outside the directory of {name}.")
            require(snapshot.fetch_file(shard), f"{name} lists the shard {shard}, which {repository} lacks.")


def _is_not_found(error: Exception) -> bool:
    """huggingface_hub wraps a mirror's 404, which lacks the hub's error code, like a lost connection."""
    return any(
        isinstance(each, errors.HfHubHTTPError) and each.response.status_code == HTTPStatus.NOT_FOUND
        for each in (error, error.__cause__)
    )


@contextmanager
def _disable_xet() -> Iterator[None]:
    """A Xet transfer reports progress from its own thread, where an exception cannot cancel it."""
    previous, constants.HF_HUB_DISABLE_XET = constants.HF_HUB_DISABLE_XET, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_XET = previous


@contextmanager
def _translate_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except VisnetError, Cancelled:
        raise
    except errors.HFValidationError:
        raise VisnetError(
            f"'{repository[:100]}' is not a repository name. Write it as hf:OWNER/NAME."
        ) from None
    except errors.GatedRepoError:
        raise VisnetError(
            f"{repository} is gated. Accept its terms on its page, then run: hf auth login"
        ) from None
    except errors.RepositoryNotFoundError:
        raise VisnetError(
            f"Hugging Face has no public model {repository}. For a private one, run: hf auth login"
        ) from None
    except errors.RevisionNotFoundError:
        raise VisnetError(f"{repository} has no such branch, tag or commit.") from None
    except Exception as error:  # The HTTP client's errors share no class with OSError.
        if _is_not_found(error):
            raise VisnetError(f"{repository} does not exist, or has no {CONFIG_NAME}.") from None
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
        raise VisnetError(
            f"Could not download {repository}: {cause}. Check the connection, and try again."
        ) from error
