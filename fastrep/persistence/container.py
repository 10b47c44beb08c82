"""The container of a model file: safetensors, with a format version and a checksum."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fastrep._core.atomic_write import write_atomically
from fastrep._core.typing import StrPath

Tensors = dict[str, NDArray[Any]]

FORMAT_NAME = "fastrep"
FORMAT_VERSION = 4
# The largest header that safetensors reads.
MAX_HEADER_BYTES = 100_000_000
# Allowances for a tensor's entry in the header, and for the metadata other than `content`.
_TENSOR_ENTRY_BYTES = 200
_FIXED_METADATA_BYTES = 1000
# A safetensors file starts with the length of its JSON header, as a little-endian uint64.
_LENGTH_FIELD_BYTES = 8
_SIGNATURE_BYTES = 32
_MAX_VERSION_DIGITS = 9
_TENSOR_DTYPES = {"BOOL", "F16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64"}
_FILE_TYPE_BY_SIGNATURES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which fastrep never opens",
    (b"PK\x03\x04",): "a zip or .npz archive",
    (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"P5", b"P6"): "an image",
    (b"version https://git-lfs",): "a Git LFS pointer; run git lfs pull",
}


class _InvalidFileError(Exception):
    """A file is not a valid container. The message continues a sentence that starts with a path."""


def write_container(
    path: StrPath, content: object, tensors: Tensors, *, keep_permissions: bool = False
) -> None:
    """Write JSON-serializable `content` and C-ordered, little-endian `tensors` atomically."""
    content_json = json.dumps(content, allow_nan=False, separators=(",", ":"))
    # The header stores the content as a JSON string, which escapes it a second time.
    content_bytes = len(json.dumps(content_json))
    header_bytes = content_bytes + _TENSOR_ENTRY_BYTES * len(tensors) + _FIXED_METADATA_BYTES
    if header_bytes > MAX_HEADER_BYTES:
        raise ValueError(
            f"Cannot save {path}: its labels and notes exceed the header limit of "
            f"{MAX_HEADER_BYTES // 10**6} MB."
        )
    metadata = {
        "format": FORMAT_NAME,
        "version": str(FORMAT_VERSION),
        "content": content_json,
        "sha256": compute_checksum(content_json, tensors),
    }
    file_content = safetensors.numpy.save(tensors, metadata)
    write_atomically(path, file_content, private=True, keep_permissions=keep_permissions)


def read_container(path: StrPath) -> tuple[int, str, Tensors]:
    """Return the format version, content JSON and tensors. No allocation exceeds the file size."""
    with _open_container(path) as file:
        metadata = _read_metadata(file)
        file.seek(0)
        tensors = safetensors.numpy.load(file.read())
        content_json = metadata.get("content", "")
        if metadata.get("sha256") != compute_checksum(content_json, tensors):
            raise _InvalidFileError("is damaged: its checksum does not match its content")
    return int(metadata["version"]), content_json, tensors


def check_header(path: StrPath) -> None:
    """Validate the header and the size of a model file, without reading its tensors."""
    with _open_container(path) as file:
        _read_metadata(file)


def compute_checksum(content_json: str, tensors: Tensors) -> str:
    """Return the SHA-256 of the content and of each tensor's name, dtype, shape and bytes."""
    digest = hashlib.sha256(content_json.encode())
    for name, tensor in sorted(tensors.items()):
        shape = "x".join(map(str, tensor.shape))
        digest.update(f"\n{name} {tensor.dtype.name} {shape}\n".encode())
        digest.update(tensor.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@contextmanager
def _open_container(path: StrPath) -> Iterator[BinaryIO]:
    """Open a regular file, and convert parsing errors to a ValueError that names `path`."""
    mode = Path(path).stat().st_mode
    if not stat.S_ISREG(mode):
        file_type = "a directory" if stat.S_ISDIR(mode) else "a device or a pipe"
        raise ValueError(f"{path} is not a fastrep model file: it is {file_type}.")
    with Path(path).open("rb", buffering=0) as file:
        try:
            yield file
        except _InvalidFileError as error:
            raise ValueError(f"{path} {error}.") from None
        except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError):
            raise ValueError(f"{path} is damaged: its tensor index is invalid.") from None


def _read_metadata(file: BinaryIO) -> dict[str, str]:
    """Validate the header and return its metadata.

    safetensors raises one error for all invalid files. These checks distinguish the causes.
    """
    file_size = file.seek(0, os.SEEK_END)
    header, data_offset = _read_header(file, file_size)
    metadata = header.pop("__metadata__", None) or {}
    if metadata.get("format") != FORMAT_NAME:
        raise _InvalidFileError("is not a fastrep model file: it holds another program's tensors")
    _check_version(metadata.get("version"))

    data_size = max((entry["data_offsets"][1] for entry in header.values()), default=0)
    expected_size = data_offset + data_size
    if file_size < expected_size:
        raise _InvalidFileError(f"is truncated: it has {file_size:,} of {expected_size:,} bytes")
    if file_size > expected_size:
        raise _InvalidFileError(
            f"is damaged: it has {file_size:,} bytes, but should have {expected_size:,}"
        )
    if any(entry["dtype"] not in _TENSOR_DTYPES for entry in header.values()):
        raise _InvalidFileError("is damaged: a tensor has a dtype that fastrep does not write")
    return metadata


def _read_header(file: BinaryIO, file_size: int) -> tuple[dict[str, Any], int]:
    """Return the parsed JSON header, and the offset of the tensor data that follows it."""
    file.seek(0)
    signature = file.read(_SIGNATURE_BYTES)
    header_size = int.from_bytes(signature[:_LENGTH_FIELD_BYTES], "little")
    if not signature.startswith(b"{", _LENGTH_FIELD_BYTES) or header_size > MAX_HEADER_BYTES:
        raise _InvalidFileError(_describe_unrecognized_file(signature))
    data_offset = _LENGTH_FIELD_BYTES + header_size
    if data_offset > file_size:
        raise _InvalidFileError(
            f"is truncated: it ends after {file_size:,} bytes, within its header"
        )
    file.seek(_LENGTH_FIELD_BYTES)
    try:
        return json.loads(file.read(header_size)), data_offset
    except (ValueError, RecursionError):
        raise _InvalidFileError("is damaged: its header is not valid JSON") from None


def _describe_unrecognized_file(signature: bytes) -> str:
    for signatures, file_type in _FILE_TYPE_BY_SIGNATURES.items():
        if signature.startswith(signatures):
            return f"is not a fastrep model file: it has the signature of {file_type}"
    if len(signature) <= _LENGTH_FIELD_BYTES:
        return f"is truncated, or not a fastrep model file: it has {len(signature)} bytes"
    return "is not a fastrep model file"


def _check_version(version: object) -> None:
    if not (
        isinstance(version, str)
        and version.isdecimal()
        and len(version) <= _MAX_VERSION_DIGITS
        and int(version) >= 1
    ):
        raise _InvalidFileError("is damaged: it has no valid format version")
    if int(version) > FORMAT_VERSION:
        raise _InvalidFileError(
            f"has format version {version}, from a newer fastrep; this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade fastrep"
        )
