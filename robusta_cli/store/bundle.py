"""The format of store entries and exports: a folder with JSON, and safetensors for the arrays."""

import hashlib
import json
import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from robusta_cli.errors import StoreError
from robusta_cli.progress import State
from robusta_cli.store.folder import write_atomically

FORMAT = 1
INDEX = "manifest.json"
ARRAY = "$array"
LIBRARIES = ("robusta-fs", "torch", "torchvision", "numpy", "scikit-learn")


class DamagedError(StoreError):
    """What is stored fails its checksum."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def sha256(path: Path) -> str:
    """Hash a file as `sha256sum` does, and a folder by the hashes of its files."""
    if path.is_dir():
        return digest([sha256(file) for file in sorted(path.rglob("*")) if file.is_file()])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance() -> State:
    """When, where and with what something was computed."""
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{n: version(n) for n in LIBRARIES}},
        "hardware": f"{_processor()}, {os.cpu_count()} cores",
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def check_format(format: Any, what: Path, newest: int = FORMAT) -> None:
    if not isinstance(format, int) or format < 1:
        raise DamagedError(f"{what} is damaged: it has no format version.")
    if format > newest:
        raise StoreError(
            f"{what} has format {format}, from a newer Robusta; this one reads up to {newest}.\n"
            "Upgrade Robusta, or use another folder."
        )


def write_bundle(folder: Path, manifest: State, value: State, format: int = FORMAT) -> None:
    """Replace what `folder` holds. The index is written last, so a reader sees old or new."""
    arrays: dict[str, np.ndarray] = {}

    def stow(array: Any) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        name = str(len(arrays))
        arrays[name] = np.array(array, order="C", copy=None)
        return {ARRAY: name}

    body = json.loads(json.dumps({"manifest": manifest, "value": value}, default=stow))
    body["arrays"] = None
    if arrays:
        content = safetensors.numpy.save(arrays)
        body["arrays"] = hashlib.sha256(content).hexdigest()
        write_atomically(_arrays_path(folder, body), content)
    index = {"format": format, "checksum": digest(body), **body}
    write_atomically(folder / INDEX, json.dumps(index, indent=1))
    for leftover in (*folder.glob("arrays-*.safetensors"), *folder.glob(".*.partial")):
        if leftover != _arrays_path(folder, body):
            leftover.unlink(missing_ok=True)


def _arrays_path(folder: Path, body: State) -> Path:
    return folder / f"arrays-{str(body['arrays'])[:16]}.safetensors"


def read_index(folder: Path, newest: int = FORMAT) -> State:
    try:
        body = json.loads((folder / INDEX).read_bytes())
        format = body.pop("format")
        checksum = body.pop("checksum", None)
    except (ValueError, KeyError, AttributeError, TypeError):
        raise DamagedError(f"{folder} is damaged: its {INDEX} cannot be read.") from None
    check_format(format, folder, newest)
    if checksum != digest(body):
        raise DamagedError(f"{folder} is damaged: its {INDEX} fails its checksum.")
    return {"format": format, **body}


def read_bundle(folder: Path, newest: int = FORMAT) -> tuple[State, State]:
    """Return the manifest and the value, or raise `DamagedError`."""
    body = read_index(folder, newest)
    arrays = {}
    if body["arrays"]:
        path = _arrays_path(folder, body)
        content = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(content).hexdigest() != body["arrays"]:
            raise DamagedError(
                f"{folder} is damaged: its arrays are missing or fail their checksum."
            )
        arrays = safetensors.numpy.load(content)

    def unstow(item: State) -> Any:
        return arrays[item[ARRAY]] if isinstance(item.get(ARRAY), str) else item

    return body["manifest"], json.loads(json.dumps(body["value"]), object_hook=unstow)
