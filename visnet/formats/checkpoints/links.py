"""Where the files of a model's directory may point."""

from pathlib import Path


def find_cache_entry(directory: Path) -> Path | None:
    """The `models--OWNER--NAME` in huggingface_hub's cache with a snapshot that holds `directory`, if any."""
    parents = directory.resolve().parents
    return next((each.parent for each in parents if each.match("models--*/snapshots")), None)


def is_inside_directory(file: Path, directory: Path) -> bool:
    """Whether `file` is directly in `directory`. In huggingface_hub's cache, it may link to a blob."""
    target, directory = file.resolve(), directory.resolve()
    if target.parent == directory:
        return True
    entry = find_cache_entry(directory)
    return (
        entry is not None
        and file.parent.resolve() == directory
        and any(target.is_relative_to(root / "blobs") for root in (entry, entry.parent))
    )
