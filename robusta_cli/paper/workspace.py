"""Where stages run: a store, a device, and someone to tell."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from robusta_cli.errors import RobustaError
from robusta_cli.paper.data.catalog import files_of
from robusta_cli.paper.data.files import DataFile
from robusta_cli.progress import Progress, State
from robusta_cli.store.bundle import digest
from robusta_cli.store.store import Entry, Stage, Store

if TYPE_CHECKING:
    import torch


@dataclass
class Workspace:
    store: Store
    device_name: str = "auto"

    @property
    def progress(self) -> Progress:
        return self.store.progress

    @cached_property
    def device(self) -> "torch.device":
        import torch

        if self.device_name == "cuda" and not torch.cuda.is_available():
            raise RobustaError("device=cuda: torch finds no GPU here. Use device=cpu.")
        torch.set_flush_denormal(True)  # decayed weights would slow a CPU down by a third
        on_gpu = self.device_name != "cpu" and torch.cuda.is_available()
        return torch.device("cuda" if on_gpu else "cpu")

    def get(self, stage: Stage) -> Entry:
        return self.store.get(stage, self._machine)

    def _machine(self) -> State:
        import torch

        return {"device": self.device.type, "threads": torch.get_num_threads()}

    def data_digest(self, dataset: str) -> str:
        """Identify a data set by its content. A file that is there but wrong stops the run."""
        files = files_of(dataset)
        for file in files:
            self.verify(file)
        return digest([file.sha256 for file in files])[:16]

    def verify(self, file: DataFile) -> None:
        if path := file.find():
            self.store.file_fact(path, partial(_checked, file, path))

    def file_digest(self, name: str) -> str:
        path = Path(name).expanduser()
        if not path.is_file():
            raise RobustaError(f"There is no file {name}.")
        return self.store.file_fact(path, lambda: hashlib.sha256(path.read_bytes()).hexdigest())


def _checked(file: DataFile, path: Path) -> str:
    file.content(path)
    return file.sha256
