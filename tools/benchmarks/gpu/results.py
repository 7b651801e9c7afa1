"""The file of figures. It gains a line of JSON as each measurement ends."""

import hashlib
import importlib.metadata
import json
from pathlib import Path

import attrs
from source_tree import ROOT

from .measurement import IRTOOL, Measurement, Outcome, Status

_SOURCE_FOLDERS = "ir", "translator", "passes", "backends", "tools/irtool"


def _source_digest() -> str:
    paths = sorted(path for folder in _SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no {package}"


class Results:
    """A line counts only if it is from the same kind of GPU, and from the same code of its contender."""

    def __init__(self, path: Path, gpu: str) -> None:
        self._path = path
        self._of_irtool = f"{gpu}, {_version('triton')}, source {_source_digest()}"
        self._of_torch = f"{gpu}, {_version('triton')}, {_version('torch')}"
        self._outcomes: dict[Measurement, Outcome] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        for record in map(json.loads, path.read_text().splitlines()):
            measurement = Measurement(**record["measurement"])
            if record["setting"] == self._setting(measurement):
                self._outcomes[measurement] = Outcome(**record["outcome"])

    def _setting(self, measurement: Measurement) -> str:
        return self._of_irtool if measurement.contender == IRTOOL else self._of_torch

    def __getitem__(self, measurement: Measurement) -> Outcome:
        return self._outcomes.get(measurement, Outcome(Status.NOT_RUN))

    def add(self, measurement: Measurement, outcome: Outcome) -> None:
        self._outcomes[measurement] = outcome
        record = {
            "measurement": attrs.asdict(measurement),
            "outcome": attrs.asdict(outcome),
            "setting": self._setting(measurement),
        }
        with self._path.open("a") as file:
            file.write(json.dumps(record) + "\n")
