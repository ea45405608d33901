"""The files of an export, which pass between processes and so hold no Qt object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from visnet.files import write_atomically
from visnet.progress import Progress


@dataclass(frozen=True)
class ExportFiles:
    content: bytes
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """The files that `content` references, by name."""


def write_export(path: Path, encode: Callable[[Progress], ExportFiles], progress: Progress) -> None:
    """`path` is opened first, so that an unwritable one fails before the encoding."""
    with write_atomically(path) as stream:
        files = encode(progress)
        stream.write(files.content)
        progress("Writing", 1)
        for name, content in files.attachments.items():
            with write_atomically(path.with_name(name)) as attachment:
                attachment.write(content)
