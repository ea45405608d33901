"""Zip files, which hold PyTorch's and NumPy's tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from visnet.errors import require
from visnet.formats.checkpoints.checkpoint import MAX_FILE_BYTES

ALWAYS_ALLOWED_BYTES = 2**27
MAX_COMPRESSION_RATIO = 100
"""Trained weights barely compress, and even heavily pruned ones stay below this ratio."""


def compute_max_unpacked_bytes(file_size: int) -> int:
    return min(MAX_FILE_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * file_size))


@contextmanager
def open_archive(path: Path) -> Iterator[ZipFile]:
    """Open a zip file, rejecting an excessive uncompressed size or compression ratio."""
    size = path.stat().st_size
    with ZipFile(path) as archive:
        # In a truncated archive, zipfile finds the directory of any zip file that is one of its members.
        if min((member.header_offset for member in archive.infolist()), default=0):
            raise EOFError("its zip directory is missing")
        uncompressed_size = sum(member.file_size for member in archive.infolist())
        max_size = compute_max_unpacked_bytes(size)
        require(
            uncompressed_size <= max_size,
            f"{path.name} would unpack to {uncompressed_size:,} bytes. The limit for a file of its size is "
            f"{max_size:,}: {MAX_COMPRESSION_RATIO} times that size, "
            f"and at most {MAX_FILE_BYTES // 2**30} GB.",
        )
        # zipfile bounds its output only for these, which are all that PyTorch and NumPy write.
        require(
            {member.compress_type for member in archive.infolist()} <= {ZIP_STORED, ZIP_DEFLATED},
            f"{path.name} uses a zip compression method other than deflate. Open the file as it was saved.",
        )
        # With torch.serialization.set_crc32_options(False), torch.save writes 0 for every checksum.
        if not any(member.CRC for member in archive.infolist()):
            for member in archive.infolist():
                del member.CRC  # zipfile verifies only the members that have this attribute.
        yield archive


def read_member(archive: ZipFile, name: str) -> bytes:
    """Read at most the declared size of `name`. `ZipFile.read` would decompress the full stream first."""
    with archive.open(name) as stream:
        return stream.read(archive.getinfo(name).file_size)
