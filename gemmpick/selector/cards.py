"""Cards by name, and the rule that matches a card to a selector."""

from collections.abc import Iterable

from gemmpick.core.gpu import Gpu

# The most shared memory that a block may ask for, by compute capability.
_SHARED_KIB = {70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 120: 99}
_LEAST_SHARED_KIB = 48

# A card whose SMs or matrix rate differ from another's by more has other winners.
_MOST_RATIO = 1.5

# Short name: driver's name, capability, SMs, L2 MiB, memory GiB, GB/s, dense 16-bit TFLOPS.
_TABLE = {
    "H100": ("NVIDIA H100 80GB HBM3", 90, 132, 50, 80, 3350, 989),
    "H100 PCIe": ("NVIDIA H100 PCIe", 90, 114, 50, 80, 2000, 756),
    "H100 NVL": ("NVIDIA H100 NVL", 90, 132, 60, 94, 3900, 835),
    "H200": ("NVIDIA H200", 90, 132, 60, 140, 4800, 989),
    "H200 NVL": ("NVIDIA H200 NVL", 90, 132, 60, 140, 4800, 835),
    "GH200": ("NVIDIA GH200 480GB", 90, 132, 60, 96, 4000, 989),
    "H800": ("NVIDIA H800", 90, 132, 50, 80, 3350, 989),
    "H20": ("NVIDIA H20", 90, 78, 60, 96, 4000, 148),
    "B200": ("NVIDIA B200", 100, 148, 126, 180, 8000, 2250),
    "A100": ("NVIDIA A100-SXM4-80GB", 80, 108, 40, 80, 2039, 312),
    "A100 40GB": ("NVIDIA A100-SXM4-40GB", 80, 108, 40, 40, 1555, 312),
    "A100 PCIe": ("NVIDIA A100 80GB PCIe", 80, 108, 40, 80, 1935, 312),
    "A10": ("NVIDIA A10", 86, 72, 6, 24, 600, 125),
    "L4": ("NVIDIA L4", 89, 58, 48, 24, 300, 121),
    "L40S": ("NVIDIA L40S", 89, 142, 96, 48, 864, 362),
    "T4": ("Tesla T4", 75, 40, 4, 16, 320, 65),
    "RTX 3090": ("NVIDIA GeForce RTX 3090", 86, 82, 6, 24, 936, 71),
    "RTX 4090": ("NVIDIA GeForce RTX 4090", 89, 128, 72, 24, 1008, 165),
    "RTX 5090": ("NVIDIA GeForce RTX 5090", 120, 170, 96, 32, 1792, 209),
}


def _plain(name: str) -> str:
    words = name.lower().replace("-", " ").replace("_", " ").split()
    return "".join(word for word in words if word not in ("nvidia", "geforce", "tesla"))


def _shared_bytes(capability: int) -> int:
    return _SHARED_KIB.get(capability, _LEAST_SHARED_KIB) << 10


_KNOWN = {
    _plain(spelling): Gpu(
        name, capability, sms, _shared_bytes(capability), l2 << 20, memory << 30, gbs, tflops
    )
    for short, (name, capability, sms, l2, memory, gbs, tflops) in _TABLE.items()
    for spelling in (short, name)
}
H100 = _KNOWN["h100"]
_KNOWN["h100sxm"] = _KNOWN["h100sxm5"] = H100
_KNOWN["h200sxm"] = _KNOWN["h200"]
SHORT_NAMES = tuple(_TABLE)


def _identity(name: str) -> str:
    known = _KNOWN.get(_plain(name))
    return _plain(known.name if known else name)


def named(name: str, described: Iterable[Gpu] = ()) -> Gpu | None:
    """The card of this name: one of `described`, or else a well-known one."""
    identity = _identity(name)
    own = (gpu for gpu in described if _identity(gpu.name) == identity)
    return next(own, _KNOWN.get(identity))


def with_assumed_rates(name: str, capability: int, sms: int) -> Gpu:
    """A card that is not well known. Its memory and rates are taken to be the H100's."""
    shared = _shared_bytes(capability)
    return H100._replace(name=name, capability=capability, sms=sms, shared_bytes=shared)


def is_same(card: Gpu, other: Gpu) -> bool:
    """A slice of a card can have the card's name, so the SMs are compared too."""
    alike = card.capability == other.capability and card.sms == other.sms
    return alike and _identity(card.name) == _identity(other.name)


def why_unlike(card: Gpu, other: Gpu) -> str | None:
    """Why the timings of `other` say too little about `card`, of the same compute capability."""
    if is_same(card, other):
        return None
    for figures, what in (
        ((_matrix_tflops(card), _matrix_tflops(other)), "their peak rates are {} and {} TFLOPS"),
        ((card.sms, other.sms), "they have {} and {} SMs"),
    ):
        if max(figures) > _MOST_RATIO * min(figures):
            return what.format(*(f"{figure:.0f}" for figure in figures))
    return None


def _matrix_tflops(card: Gpu) -> float:
    """The driver does not report that a card's matrix units are slowed, as the H20's are."""
    known = named(card.name)
    return known.tflops * card.sms / known.sms if known else card.tflops


def best_match(card: Gpu, offered: Iterable[Gpu]) -> Gpu | None:
    """Whose selector serves `card`: its own, or else the nearest of its compute capability."""
    # Capability 0 stands for every other maker's card, so it makes no two cards alike.
    usable = [
        gpu for gpu in offered if is_same(card, gpu) or gpu.capability == card.capability != 0
    ]
    return min(
        usable,
        key=lambda gpu: (
            not is_same(card, gpu),
            abs(gpu.sms - card.sms),
            abs(gpu.bandwidth_gbs - card.bandwidth_gbs),
        ),
        default=None,
    )
