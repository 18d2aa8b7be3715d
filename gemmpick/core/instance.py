"""One kernel with its parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmpick.core.key import Param
from gemmpick.core.legality import Legality

VENDOR_FAMILY = "vendor"
# A family of more instances is too large to time whole. It is sampled, and learnt by parameters.
LARGE_FAMILY = 256


class Instance(NamedTuple):
    """One kernel: a family plus named parameters."""

    name: str
    family: str
    settings: tuple[tuple[str, Param], ...] = ()  # `params`, in a hashable form
    legality: Legality = Legality()

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.settings)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Instance({self.name!r})"

    # Identity leaves legality out: a selector may narrow it to what was timed.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and self[:3] == other[:3]

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def to_json(self) -> dict[str, Any]:
        identity = {"name": self.name, "family": self.family, "params": self.params}
        return identity | {"legality": self.legality._asdict()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Instance":
        """Raises KeyError, TypeError or ValueError on anything that `to_json` did not write."""
        kinds, bounds, capability, shared_bytes = (data["legality"][f] for f in Legality._fields)
        legality = Legality(
            None if kinds is None else tuple([(str(a), str(b)) for a, b in kinds]),
            tuple([(str(name), int(least), int(most)) for name, least, most in bounds]),
            int(capability),
            int(shared_bytes),
        )
        settings = tuple(dict(data["params"]).items())
        return cls(str(data["name"]), str(data["family"]), settings, legality)


VENDOR = Instance("torch", VENDOR_FAMILY)
