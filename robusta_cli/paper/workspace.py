"""Where stages run: a store, a device, and someone to tell."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from robusta_cli.errors import RobustaError
from robusta_cli.paper.data import files_of
from robusta_cli.paper.data.files import DataFile
from robusta_cli.progress import Checkpoint, Progress, State
from robusta_cli.settings.experiment import DatasetSettings
from robusta_cli.store.bundle import digest, sha256
from robusta_cli.store.store import Entry, Stage, Store
from robusta_cli.threads import allowed_threads, choose_device, computing

if TYPE_CHECKING:
    import torch

TABLE_VERSION = 3  # raise it when the same file is read, split or encoded otherwise


@dataclass
class Workspace:
    store: Store
    device_name: str = "auto"

    @property
    def progress(self) -> Progress:
        return self.store.progress

    @cached_property
    def device(self) -> "torch.device":
        return choose_device(self.device_name)

    def get(self, stage: Stage) -> Entry:
        def compute(checkpoint: Checkpoint) -> State:
            with computing(self.device_name):
                return stage.compute(checkpoint)

        return self.store.get(replace(stage, compute=compute), self._machine)

    def _machine(self) -> State:
        return {"device": self.device.type, "threads": allowed_threads()}

    def content_of(self, dataset: DatasetSettings) -> str:
        if not dataset.file:
            return self.data_digest(dataset.name)
        files = filter(None, [dataset.file, dict(dataset.reading).get("test")])
        return digest([TABLE_VERSION, *map(self.file_digest, files)])[:16]

    def data_digest(self, dataset: str) -> str:
        """Identify a data set by its content. A file that is there but wrong stops the run."""
        files = files_of(dataset)
        for file in files:
            if path := file.find():
                self.store.file_fact(path, partial(_checked, file, path))
        return digest([file.sha256 for file in files])[:16]

    def file_digest(self, name: str) -> str:
        path = Path(name).expanduser()
        if path.is_dir():  # its own time of change does not show its parts'
            return sha256(path)
        if not path.is_file():
            raise RobustaError(f"There is no file {name}.")
        return self.store.file_fact(path, partial(sha256, path))


def _checked(file: DataFile, path: Path) -> str:
    file.content(path)
    return file.sha256
