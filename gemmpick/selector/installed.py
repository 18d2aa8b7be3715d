"""The user's selectors and the package's, chosen by card and loaded when first needed."""

# Importing pathlib would slow the first pick.
# ruff: noqa: PTH111, PTH117, PTH118, PTH120, PTH208

import os
from functools import cache, cached_property

from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR
from gemmpick.core.key import DENSE
from gemmpick.selector import cards, visible
from gemmpick.selector.file import SelectorFile, read, read_gpu
from gemmpick.selector.picking import Picker, Selector

SHIPPED_FOLDER = os.path.join(os.path.dirname(__file__), "shipped")
VENDOR_ONLY = SelectorFile.plain(cards.H100, [VENDOR], [0])
# The operations whose borrowed picks have been timed with another count of SMs.
_LENT_ACROSS_SMS = DENSE, "block_scaled_mm", "experts", "grouped_mm"


def data_folder() -> str:
    """Where `gemmpick tune` keeps its work. The XDG rules say to ignore a relative path."""
    home = os.environ.get("XDG_DATA_HOME", "")
    if not os.path.isabs(home):
        home = os.path.expanduser("~/.local/share")
    return os.path.join(home, "gemmpick")


def user_folder() -> str:
    return os.path.join(data_folder(), "selectors")


class Installed(Picker):
    """Picks from the operation's files under `roots`. Of two for one card, the earlier is used.

    Nobody chose these files for this card, so it borrows only the selector of a similar one.
    """

    def __init__(self, *roots: str | os.PathLike[str], operation: str = DENSE) -> None:
        super().__init__(Selector(VENDOR_ONLY))
        self._folders = [folder_of(operation, os.fspath(root)) for root in roots]
        self._operation = operation
        self._loaded: dict[Gpu, Selector] = {}

    def selector_for(self, gpu: Gpu | str | None) -> Selector | None:
        """The card's own selector or one that it can borrow. Warns once unless it is its own."""
        try:
            return self.matching(gpu)[0]
        except LookupError as reason:
            self._warn_unserved(str(reason))
            return None

    def serving(self, gpu: Gpu) -> Selector | None:
        """As `selector_for`, with no warning."""
        match = cards.best_match(gpu, self._lenders(gpu, list(self._paths)))
        return self._selector_of(match) if match else None

    def is_shipped(self, selector: Selector) -> bool:
        """Whether it was loaded here from the package's own folder."""
        paths = (self._paths[gpu] for gpu, loaded in self._loaded.items() if loaded is selector)
        return any(path.startswith(SHIPPED_FOLDER + os.sep) for path in paths)

    def matching(self, gpu: Gpu | str | None) -> tuple[Selector, Gpu]:
        card, match = self._match(self._default_card if gpu is None else gpu, list(self._paths))
        return self._selector_of(match), card

    def _why_not_lent(self, card: Gpu, lender: Gpu) -> str | None:
        if card.sms != lender.sms and self._operation not in _LENT_ACROSS_SMS:
            return f"picks for {self._operation} have not been timed with another count of SMs"
        return cards.why_unlike(card, lender)

    def _selector_of(self, match: Gpu) -> Selector:
        if match not in self._loaded:
            self._loaded[match] = Selector(read(self._paths[match]))
        return self._loaded[match]

    @cached_property
    def _paths(self) -> dict[Gpu, str]:
        paths: dict[Gpu, str] = {}
        for folder in filter(os.path.isdir, self._folders):
            for name in sorted(os.listdir(folder)):
                if name.endswith(".json"):
                    path = os.path.join(folder, name)
                    try:
                        gpu = read_gpu(path)
                    except (InputError, OSError) as error:
                        self._warn(f"a file among the selectors is ignored: {error}")
                        continue
                    if not any(cards.is_same(gpu, earlier) for earlier in paths):
                        paths[gpu] = path
        return paths

    @cached_property
    def _default_card(self) -> Gpu | str:
        seen = visible.first_visible()
        if seen is None:
            return cards.H100.name
        if cards.named(seen.name, self._paths) or not seen.sms:
            return seen.name
        return cards.with_assumed_rates(seen.name, seen.capability, seen.sms)


def folder_of(operation: str, root: str) -> str:
    """Each operation but dense GEMM keeps its selectors in a subfolder of its name."""
    return root if operation == DENSE else os.path.join(root, operation)


INSTALLED = Installed(user_folder(), SHIPPED_FOLDER)


@cache
def of_operation(name: str) -> Installed:
    return INSTALLED if name == DENSE else Installed(user_folder(), SHIPPED_FOLDER, operation=name)
