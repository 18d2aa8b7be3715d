"""The trained model as a file of boosted trees, which NumPy alone runs."""

import json
from binascii import a2b_base64, b2a_base64
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gemmpick.autotuning.untimed.features import Facts, features_of, log_estimates
from gemmpick.selector.model import LARGEST_FEATURE, Forest

SHIPPED = Path(__file__).with_name("shipped.json")
FORMAT, VERSION = "gemmpick-untimed-configs", 1
_ARRAY_TYPES = Forest("<i4", "<u2", "<f4", "<u2")  # type: ignore[arg-type]
# Added for each likelier config that differs only in its stages, so that those timed are varied.
# Without a pipelined loop, the two are mostly the same binary.
_LIKE_ANOTHER, _SAME_AS_ANOTHER = 0.06, 0.24


class ConfigModel(NamedTuple):
    inputs: list[str]
    forest: Forest  # with one row of trees
    about: dict[str, Any]  # where it came from

    def costs(self, launches: Sequence[Facts]) -> np.ndarray:
        """For the configs of one call, which are worth trying in the order of these."""
        costs, seen = self.log_times(launches), Counter[str]()
        for at in np.argsort(costs, kind="stable"):
            facts = launches[at]
            others = repr({**facts, "num_stages": None})
            step = _LIKE_ANOTHER if facts["loop_dot_loaded_bytes"] else _SAME_AS_ANOTHER
            costs[at] += seen[others] * step
            seen[others] += 1
        return costs

    def log_times(self, launches: Sequence[Facts]) -> np.ndarray:
        """Only their differences mean anything."""
        features = features_of(launches)
        inputs = np.array([features[name] for name in self.inputs]).T
        inputs = inputs.clip(max=LARGEST_FEATURE).astype(np.float32)
        roots, feature, value, left = self.forest
        nodes, rows = np.tile(roots[0], (len(inputs), 1)), np.arange(len(inputs))[:, None]
        while (ahead := left[nodes]).any():
            nodes += ahead + ((ahead > 0) & (inputs[rows, feature[nodes]] >= value[nodes]))
        # In order, so that no processor's wider sums can turn a near tie the other way.
        return log_estimates(features) + value[nodes].cumsum(axis=1, dtype=float)[:, -1]

    def to_json(self) -> str:
        arrays = [b2a_base64(each.tobytes(), newline=False).decode() for each in self.forest]
        content = {"about": self.about, "inputs": self.inputs, "forest": arrays}
        return json.dumps({"format": FORMAT, "version": VERSION} | content)

    @classmethod
    def from_json(cls, text: str) -> "ConfigModel":
        data = json.loads(text)
        roots, *others = map(np.frombuffer, map(a2b_base64, data["forest"]), _ARRAY_TYPES)
        return cls(data["inputs"], Forest(roots[None], *others), data["about"])


@cache
def shipped() -> ConfigModel:
    return ConfigModel.from_json(SHIPPED.read_text())
