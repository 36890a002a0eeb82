"""The folder of one run: its spec, its lock, and cells that are stored whole or not at all."""

import json
import platform
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, final

import filelock
import tomli_w

from shiftrl._errors import InputError, ShiftRLError
from shiftrl._files import write_atomically
from shiftrl.experiments.display import showing
from shiftrl.experiments.jobs import Failed, Finished, Job, Pool, Task
from shiftrl.experiments.loading import parse
from shiftrl.experiments.spec import Experiment
from shiftrl.experiments.text import counted

FORMAT_VERSION = 1
MANIFEST = "run.json"
PACKAGES = ("shiftrl", "jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy", "scipy", "numba")


class CellsFailedError(ShiftRLError, RuntimeError):
    """Some cells of a run failed. The others are stored."""


@final
@dataclass(frozen=True)
class RunFolder:
    path: Path
    spec: Experiment
    versions: dict[str, str]
    identities: dict[str, Any]

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """An existing run, to read."""
        if not (path / MANIFEST).is_file():
            raise InputError(f"{path} is not the folder of a run: it has no {MANIFEST}")
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError("a newer shiftrl wrote it; upgrade shiftrl")
            home = manifest["home"] and Path(manifest["home"])
            spec = parse(manifest["spec"], home)
            return cls(path, spec, manifest["versions"], manifest["identities"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path / MANIFEST} cannot be read: {error}") from error

    @classmethod
    @contextmanager
    def claim(cls, path: Path, spec: Experiment) -> Iterator["RunFolder"]:
        """Lock `path` for a run of `spec`. It must be new, or hold a run that `spec` continues."""
        if path.is_file() or (any(path.glob("[!.]*")) and not (path / MANIFEST).is_file()):
            raise InputError(f"{path} exists and is not a shiftrl run; choose another folder")
        path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {path} right now") from None
        with held:
            identities = {method: spec.identity(method) for method in spec.methods}
            folder = cls(path, spec, installed_versions(), identities)
            if (path / MANIFEST).is_file():
                for conflict in folder._conflicts(cls.open(path)):
                    raise InputError(f"{path} holds another run: {conflict}. Choose another folder")
            folder._write_spec()
            yield folder

    def cell(self, name: str) -> Path:
        """Where the cell `name` lies once it is finished."""
        return self.path / "cells" / name

    def failures(self) -> dict[str, str]:
        """The cause for each cell that failed in the latest attempt."""
        return {
            file.stem: file.read_text(encoding="utf-8").partition("\n")[0]
            for file in sorted(self.path.glob("failures/*.txt"))
        }

    def spec_text(self) -> str:
        return tomli_w.dumps(self.spec.resolved())

    def complete(self, jobs: Mapping[str, Job], pool: Pool) -> None:
        """Run the jobs whose cells are missing. Their names must be safe as file names."""
        root = self.path.resolve()
        self._remove("failures", ".drafts")
        # A worker of a killed run may outlive it for a moment, so no draft is ever used twice.
        drafts = root / ".drafts" / uuid.uuid4().hex
        tasks = {
            name: Task(name, job, drafts / name, root / "checkpoints" / name)
            for name, job in jobs.items()
            if not self.cell(name).is_dir()
        }
        if not tasks:
            return
        for task in tasks.values():
            task.draft.mkdir(parents=True)
        (self.path / "cells").mkdir(exist_ok=True)

        with (
            showing(len(jobs) - len(tasks), len(jobs)) as show,
            closing(pool.run(list(tasks.values()), len(jobs))) as events,
        ):
            for event in events:
                if isinstance(event, Finished):
                    tasks[event.name].draft.rename(self.cell(event.name))
                    self._remove(f"checkpoints/{event.name}")
                elif isinstance(event, Failed):
                    text = f"{' '.join(event.cause.split())}\n\n{event.details}"
                    write_atomically(self.path / "failures" / f"{event.name}.txt", text)
                show(event)
        self._remove(".drafts")

        if failures := self.failures():
            raise CellsFailedError(
                f"{len(failures)} of {counted(len(jobs), 'cell')} failed. The same command tries "
                f"them again; details are in {self.path / 'failures'}."
                + "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
            )

    def _started_methods(self) -> list[str]:
        """A method whose every cell failed has stored nothing, so it may be mended or dropped."""
        stored = [*self.path.glob("cells/*"), *self.path.glob("checkpoints/*")]
        return [
            method
            for method in self.spec.methods
            if any(cell.name.startswith(self.spec.cell_name(method, "")) for cell in stored)
        ]

    def _conflicts(self, earlier: "RunFolder") -> Iterator[str]:
        started = earlier._started_methods()
        for method in started:
            yield from _differences(earlier.identities[method], self.spec.identity(method))
            if method not in self.spec.methods:
                yield f"it has {','.join(started)}, and methods can be added but not dropped"
            if earlier.spec.seeds > self.spec.seeds:
                yield f"it has {earlier.spec.seeds} seeds, and seeds can be added but not dropped"
            for package in PACKAGES:
                was, now = earlier.versions.get(package), self.versions.get(package)
                yield from _differences(was, now, package)

    def _write_spec(self) -> None:
        manifest = {
            "format_version": FORMAT_VERSION,
            "spec": self.spec.resolved(),
            "home": self.spec._home,
            "versions": self.versions,
            "identities": self.identities,
        }
        write_atomically(self.path / MANIFEST, json.dumps(manifest, indent=1, default=str))
        write_atomically(self.path / "spec.toml", self.spec_text())

    def _remove(self, *names: str) -> None:
        for name in names:
            shutil.rmtree(self.path / name, ignore_errors=True)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
        return
    was, now = ("unset" if one is None else json.dumps(one, default=str) for one in (old, new))
    if was != now:
        yield f"{key} was {was} and is now {now}"


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
