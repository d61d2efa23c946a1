"""The format of model, backbone and checkpoint files: tensors and JSON in checksummed safetensors."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch

from neurosym_har.errors import InputError
from neurosym_har.support.files import StrPath, check_input_file
from neurosym_har.support.outputs import write_output

FORMAT_VERSION = 3


def write_archive(
    path: StrPath,
    kind: str,
    header: Mapping[str, Any],
    tensors: Mapping[str, torch.Tensor],
    overwrite: bool = False,
) -> None:
    """Write a JSON-serialisable header and named tensors atomically. `kind` is, for example, "model"."""
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    document = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, "header": header})
    # A single entry, because safetensors writes multiple entries in a nondeterministic order.
    metadata = {"neurosym_har": f"{_compute_checksum(document, copies)} {document}"}
    with write_output(path, kind, overwrite=overwrite) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, metadata))


def read_archive(path: StrPath, kind: str) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Verify an archive, and return its header, with `format_version` added, and its tensors."""
    damaged = InputError(f"{path}: damaged, or not a neurosym_har {kind} file. Restore it or make it again.")
    file_path = check_input_file(path)
    try:
        with safetensors.safe_open(file_path, "pt") as file:
            checksum, document = (file.metadata() or {})["neurosym_har"].split(" ", 1)
            # Copy out of the memory map, so that the file can be replaced while its tensors are in use.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        record = json.loads(document)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise damaged from error
    if is_newer:
        raise InputError(
            f"{path}: has format version {record['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade neurosym-har."
        )
    if checksum != _compute_checksum(document, tensors):
        raise damaged
    if record["kind"] != kind:
        raise InputError(f"{path}: holds a {record['kind']}, but a {kind} file is required.")
    return {**record["header"], "format_version": record["format_version"]}, tensors


def _compute_checksum(document: str, tensors: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(document.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
