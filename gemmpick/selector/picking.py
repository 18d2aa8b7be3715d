"""`pick` and `rank`: checking what is asked, matching the card, warning once, remembering."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gemmpick.problem import (
    MAX_SIZE,
    VENDOR_FAMILY,
    Gpu,
    InputError,
    Instance,
    Problem,
    Variant,
    checked_alignment,
    dtype_name,
)
from gemmpick.selector import cards
from gemmpick.selector.file import SelectorFile
from gemmpick.selector.plan import Plan, Tables

REMEMBERED = 65536  # picks and plans; past this, all are forgotten
_ADVICE = "For tuned picks, run `gemmpick collect` on that card, then `gemmpick train`."


def default_variant(dtype: str) -> Variant:
    """What a caller means who names only the dtype: for fp8, the defaults of `scaled_mm`."""
    return Variant("row", "bfloat16") if dtype.startswith("float8") else Variant()


class Options(NamedTuple):
    """The keywords of `pick` but `batch`, as the caller gave them."""

    layout: str
    dtype: Any
    bias: bool
    gpu: Gpu | str | None
    alignment: Sequence[int] | None = None
    scale: str | None = None
    out_dtype: Any = None
    fast_accum: bool = False
    tf32: bool = False
    preshuffled: bool = False

    def unsized_problem(self) -> Problem:
        default = default_variant(dtype_name(self.dtype))
        variant = Variant(
            default.scale if self.scale is None else self.scale,
            default.out_dtype if self.out_dtype is None else self.out_dtype,
            self.fast_accum,
            self.tf32,
            self.preshuffled,
        )
        problem = Problem.checked(0, 0, 0, 1, self.layout, self.dtype, self.bias, None, variant)
        if self.alignment is None:
            return problem
        # Whether this is the packed alignment depends on the sizes, so it stays spelled out.
        return problem._replace(alignment=checked_alignment(self.alignment))


class Picker:
    """`pick` and `rank`, over the selector that `matching` gives for a card."""

    def __init__(self, unmatched: Tables) -> None:
        self._unmatched = unmatched  # its vendor instance answers for a card with no selector
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._remembered = 0
        self._warned: set[str] = set()

    def pick(
        self,
        m: int,
        n: int,
        k: int,
        *,
        layout: str = "rc",
        dtype: Any = "bfloat16",
        batch: int = 1,
        bias: bool = False,
        gpu: Gpu | str | None = None,
        alignment: Sequence[int] | None = None,
        scale: str | None = None,
        out_dtype: Any = None,
        fast_accum: bool = False,
        tf32: bool = False,
        preshuffled: bool = False,
    ) -> Instance:
        """The instance expected to be fastest for `C[m,n] = A[m,k] @ B[k,n]`.

        `alignment` is the bytes on which the rows of A, B and C start, where they are not packed.
        For fp8, `scale` defaults to "row" and `out_dtype` to "bfloat16".
        """
        # 1.0 and True are equal to 1, so only true ints may be looked up.
        if not (type(m) is int and type(n) is int and type(k) is int and type(batch) is int):
            m, n, k, batch = Problem.checked(m, n, k, batch)[:4]
        key = layout, dtype, bias, gpu, alignment, scale, out_dtype, fast_accum, tf32, preshuffled
        try:
            plan = self._plans[key]
        except (KeyError, TypeError):
            plan = self.plan(Options(*key))
        sizes = m, n, k, batch
        instance = plan.picks.get(sizes)
        if instance is None:
            if not 0 <= m | n | k | batch <= MAX_SIZE:  # one test clears nearly all sizes
                Problem.checked(m, n, k, batch)
            instance = plan.picks[sizes] = plan.best(m, n, k, batch)
            self._count_remembered()
        return instance

    def rank(
        self,
        m: int,
        n: int,
        k: int,
        *,
        top: int = 3,
        layout: str = "rc",
        dtype: Any = "bfloat16",
        batch: int = 1,
        bias: bool = False,
        gpu: Gpu | str | None = None,
        alignment: Sequence[int] | None = None,
        scale: str | None = None,
        out_dtype: Any = None,
        fast_accum: bool = False,
        tf32: bool = False,
        preshuffled: bool = False,
    ) -> list[Instance]:
        """Up to `top` instances that can run the problem, best first. The first is `pick`'s."""
        if isinstance(top, bool) or not hasattr(top, "__index__"):
            raise TypeError(f"top must be an integer, not {top!r}")
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        sizes = Problem.checked(m, n, k, batch)[:4]
        key = layout, dtype, bias, gpu, alignment, scale, out_dtype, fast_accum, tf32, preshuffled
        return self.plan(Options(*key)).ranked(*sizes)[:top]

    def plan(self, options: Options) -> Plan:
        if isinstance(options.alignment, list):
            options = options._replace(alignment=tuple(options.alignment))
        with suppress(KeyError, TypeError):
            return self._plans[options]
        problem = options.unsized_problem()
        try:
            tables, card = self.matching(options.gpu)
        except LookupError as reason:
            if self._unmatched.vendor is None:
                raise LookupError(f"{reason}, and no vendor instance to pick. {_ADVICE}") from None
            self._warn_unserved(str(reason))
            plan = Plan(self._unmatched, problem, None)
        else:
            if tables.vendor is not None:
                self._warn_if_uncovered(tables.file, problem)
            plan = Plan(tables, problem, card)
        with suppress(TypeError):  # a valid option that cannot be hashed is only slower
            self._plans[tuple(options)] = plan
            self._count_remembered()
        return plan

    def matching(self, gpu: Gpu | str | None) -> tuple[Tables, Gpu]:
        """The selector that serves `gpu`, and the card. LookupError says why there is none."""
        raise NotImplementedError

    def _count_remembered(self) -> None:
        self._remembered += 1
        if self._remembered > REMEMBERED:
            self._plans, self._remembered = {}, 0

    def _match(self, gpu: Gpu | str, offered: Sequence[Gpu]) -> tuple[Gpu, Gpu]:
        """The card, and the one among `offered` whose selector serves it."""
        card = cards.named(gpu, offered) if isinstance(gpu, str) else _checked_card(gpu)
        if card is None:
            known = ", ".join(cards.SHORT_NAMES)
            raise LookupError(f"there is no selector for the unknown card {gpu!r} (known: {known})")
        match = cards.best_match(card, offered)
        if match is None:
            others = ", ".join(other.name for other in offered) or "none"
            raise LookupError(f"there is no selector for {card.name} (on offer: {others})")
        if not cards.is_same(card, match):
            self._warn(
                f"{card.name} with {card.sms} SMs has no selector of its own, and borrows that of "
                f"{match.name} with {match.sms}. {_ADVICE}"
            )
        return card, match

    def _warn_unserved(self, reason: str) -> None:
        self._warn(f"{reason}, so the vendor instance is picked. {_ADVICE}")

    def _warn_if_uncovered(self, file: SelectorFile, problem: Problem) -> None:
        covered: set[tuple[str, str]] = set()
        for instance in file.instances:
            if instance.legality.kinds is None and instance.family != VENDOR_FAMILY:
                return
            covered.update(instance.legality.kinds or ())
        if (problem.layout, problem.dtype) not in covered:
            what = problem.dtype
            if any(dtype == problem.dtype for _, dtype in covered):
                what += f" in layout {problem.layout}"
            self._warn_unserved(f"the selector for {file.gpu.name} does not cover {what}")

    def _warn(self, message: str) -> None:
        if message in self._warned:
            return
        self._warned.add(message)
        level, frame = 1, sys._getframe()  # the warning points at the first caller outside gemmpick
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("gemmpick."):
            level, frame = level + 1, frame.f_back
        warnings.warn(message, stacklevel=level)


class Selector(Picker):
    """The picks of one selector file. Here `gpu=None` means the card that it was made for."""

    def __init__(self, file: SelectorFile) -> None:
        self.file = file
        self.tables = Tables(file)
        super().__init__(self.tables)

    def ranking(self, problem: Problem, gpu: Gpu | None = None) -> list[Instance]:
        """Every legal instance, best first, with no match rule, warning or last resort."""
        return Plan(self.tables, problem, gpu or self.file.gpu).legal(*problem[:4])

    def matching(self, gpu: Gpu | str | None) -> tuple[Tables, Gpu]:
        card, _ = self._match(self.file.gpu if gpu is None else gpu, [self.file.gpu])
        return self.tables, card

    def __repr__(self) -> str:
        return f"<Selector for {self.file.gpu.name}, {len(self.file.instances)} instances>"


def _checked_card(gpu: object) -> Gpu:
    if not isinstance(gpu, Gpu):
        raise TypeError(f"gpu must be a Gpu, a card's name or None, not {gpu!r}")
    if gpu.sms < 1:
        raise InputError(f"a GPU has at least one SM, not {gpu.sms}")
    return gpu
