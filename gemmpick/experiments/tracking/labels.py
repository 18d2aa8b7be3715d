"""What a run is called and tagged, and the dataset that it shows as its input."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gemmpick.core.errors import InputError

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

    from gemmpick.dataset import Dataset

# These are MLflow's limits. It would apply them only after the training.
_TAG_KEY = re.compile(r"\w[\w .:-]*(/\w[\w .:-]*)*")
_LONGEST_NAME, _LONGEST_VALUE, _DIGEST_LENGTH = 250, 5000, 32
_OWN_PREFIX = "gemmpick."


class Labels(NamedTuple):
    name: str | None = None
    tags: Mapping[str, str] = {}

    @classmethod
    def checked(cls, name: str | None, tags: Mapping[str, object] | None) -> Labels:
        if name is not None and not (name.strip() and len(name) <= _LONGEST_NAME):
            raise InputError(f"--run-name must have 1 to {_LONGEST_NAME} characters")
        texts = {str(key): str(value) for key, value in (tags or {}).items()}
        for key, value in texts.items():
            if len(key) > _LONGEST_NAME or not _TAG_KEY.fullmatch(key):
                raise InputError(
                    f"{key!r} cannot be a tag's key: use up to {_LONGEST_NAME} letters, digits, "
                    "spaces and _ . : - /, and start each part with a letter or a digit"
                )
            if key.startswith(_OWN_PREFIX):
                raise InputError(f"tags that start with {_OWN_PREFIX!r} are set by gemmpick")
            if key == "mlflow.runName":
                raise InputError("name the run with --run-name, not with a tag")
            if len(value) > _LONGEST_VALUE:
                raise InputError(f"the tag {key!r} has over {_LONGEST_VALUE:,} characters")
        return cls(name, texts)


class RunInput(NamedTuple):
    dataset: Dataset
    paths: Sequence[Path]  # empty for timings that were given as an object
    context: str = "training"

    @property
    def name(self) -> str:
        if not self.paths:
            return f"a table of {len(self.dataset.problems):,} problems"
        more = len(self.paths) - 1
        return self.paths[0].name + (f" and {more} more" if more else "")

    def for_mlflow(self) -> DatasetInput:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        data = self.dataset
        profile = {
            "num_rows": len(data.rows),
            "problems": len(data.problems),
            "instances": len(data.instances),
        }
        # MLflow's local source is one file.
        kind, source = "code", json.dumps({"tags": {}})
        if len(self.paths) == 1:
            kind, source = "local", json.dumps({"uri": str(self.paths[0].absolute())})
        digest = data.digest()[:_DIGEST_LENGTH]
        described = Dataset(self.name, digest, kind, source, profile=json.dumps(profile))
        return DatasetInput(described, [InputTag("mlflow.data.context", self.context)])
