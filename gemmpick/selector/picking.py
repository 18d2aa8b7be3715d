"""`pick`, `rank` and `predict`: checking the request, matching the card, warning, remembering."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from gemmpick.core.dtypes import dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, VENDOR_FAMILY, Instance
from gemmpick.core.key import Key
from gemmpick.core.problem import MAX_SIZE, Problem, Variant, checked_alignment, default_variant
from gemmpick.selector import cards
from gemmpick.selector.evidence import Evidence, evidence
from gemmpick.selector.explain import Explanation, explain, why_excluded
from gemmpick.selector.file import SelectorFile, require_dense
from gemmpick.selector.ranker import Ranker

REMEMBERED_PICKS = 65536  # past this, all are forgotten
_ADVICE = "For tuned picks, run `gemmpick tune` on that card, or `gemmpick collect` and `train`."


def unsized_problem(
    layout: str = "rc",
    dtype: Any = "bfloat16",
    bias: bool = False,
    *,
    alignment: Sequence[int] | None = None,
    scale: str | None = None,
    out_dtype: Any = None,
    fast_accum: bool = False,
    tf32: bool = False,
    preshuffled: bool = False,
) -> Problem:
    """From the keywords of `pick`."""
    flags = {"bias": bias, "fast_accum": fast_accum, "tf32": tf32, "preshuffled": preshuffled}
    for name, value in flags.items():
        if isinstance(value, str | bytes):  # any text would count as true, "no" and "False" too
            raise TypeError(f"{name} must be True or False, not {value!r}")
    default = default_variant(dtype_name(dtype))
    scale = default.scale if scale is None else scale
    out_dtype = default.out_dtype if out_dtype is None else out_dtype
    variant = Variant(scale, out_dtype, fast_accum, tf32, preshuffled)
    problem = Problem.checked(0, 0, 0, 1, layout, dtype, bias, None, variant)
    # Whether this is the packed alignment depends on the sizes, so it stays spelled out.
    return (
        problem if alignment is None else problem._replace(alignment=checked_alignment(alignment))
    )


def sized(unsized: Problem, *sizes: Any) -> Problem:
    """With these values of m, n, k and batch, which are checked."""
    problem = Problem._make(Problem.checked(*sizes).sizes + unsized[4:])
    return problem.aligned(problem.alignment) if problem.alignment else problem


class Picker:
    """`pick`, `rank` and `predict`, over the selector that `matching` gives for a card."""

    # A `cached_property` in a subclass would slow the reading of ordinary attributes.
    __slots__ = ("_picks", "_served", "_unmatched", "_warned")

    def __init__(self, unmatched: Selector) -> None:
        self._unmatched = unmatched  # its vendor instance answers for a card with no selector
        self._picks: dict[tuple[Any, ...], Instance] = {}
        # By all arguments but the sizes: the selector, the card, and the rest of the problem.
        self._served: dict[tuple[Any, ...], tuple[Selector, Gpu | None, tuple[Any, ...]]] = {}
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
        **details: Any,
    ) -> Instance:
        """The instance expected to be fastest for `C[m,n] = A[m,k] @ B[k,n]`.

        `details` are `alignment` (the bytes on which the rows of A, B and C start, where they are
        not packed), `scale`, `out_dtype`, `fast_accum`, `tf32` and `preshuffled`. For fp8, `scale`
        defaults to "row" and `out_dtype` to "bfloat16".
        """
        # 1.0 and True are equal to 1, so only true ints may be looked up. `type` is slower.
        if not m.__class__ is n.__class__ is k.__class__ is batch.__class__ is int:
            m, n, k, batch = Problem.checked(m, n, k, batch).sizes
        key: tuple[Any, ...] = m, n, k, batch, layout, dtype, bias, gpu
        if details:
            key += tuple(details.items())
        try:
            instance = self._picks.get(key)
        except TypeError:  # an option is not hashable: a list for the alignment, or a mistake
            options = {"layout": layout, "dtype": dtype, "batch": batch, "bias": bias, "gpu": gpu}
            return self.rank(m, n, k, top=1, **options, **details)[0]
        if instance is not None:
            return instance
        if len(self._picks) >= REMEMBERED_PICKS:
            self._picks, self._served = {}, {}
        if not 0 <= m | n | k | batch <= MAX_SIZE:  # one test clears nearly all sizes
            Problem.checked(m, n, k, batch)
        if not (served := self._served.get(key[4:])):
            unsized = unsized_problem(layout, dtype, bias, **details)
            served = self._served[key[4:]] = *self.answering(unsized, gpu), unsized[4:]
        selector, card, rest = served
        problem = Problem._make((m, n, k, batch, *rest))
        if problem.alignment:
            problem = problem.aligned(problem.alignment)
        instance = self._picks[key] = selector.picks(problem, card, 1)[0]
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
        **details: Any,
    ) -> list[Instance]:
        """Up to `top` instances that can run the problem, best first. The first is `pick`'s."""
        _check_top(top)
        problem = sized(unsized_problem(layout, dtype, bias, **details), m, n, k, batch)
        selector, card = self.answering(problem, gpu)
        return selector.picks(problem, card, top)

    def predict(
        self,
        m: int,
        n: int,
        k: int,
        *,
        instance: Instance | str | None = None,
        layout: str = "rc",
        dtype: Any = "bfloat16",
        batch: int = 1,
        bias: bool = False,
        gpu: Gpu | str | None = None,
        **details: Any,
    ) -> float:
        """The microseconds that the pick is expected to take, or `instance`, such as "torch".

        Raises LookupError where the selector has no model for the card and the problem.
        """
        problem = sized(unsized_problem(layout, dtype, bias, **details), m, n, k, batch)
        selector, card = self.answering(problem, gpu)
        if not card:
            raise LookupError(f"no time can be predicted with no selector for the card. {_ADVICE}")
        return selector.time_us(problem, card, instance)

    def answering(self, problem: Any, gpu: Gpu | str | None) -> tuple[Selector, Gpu | None]:
        """As `matching`, but with no card where only the vendor is left. That gives a warning."""
        try:
            selector, card = self.matching(gpu)
        except LookupError as reason:
            if not self._unmatched.vendor:
                raise LookupError(f"{reason}, and no vendor instance to pick. {_ADVICE}") from None
            self._warn_unserved(str(reason))
            return self._unmatched, None
        selector.check_operation(problem)
        if selector.vendor and (uncovered := selector.uncovered(problem)):
            name = selector.file.gpu.name
            self._warn_unserved(f"the selector for {name} does not cover {uncovered}")
        return selector, card

    def matching(self, gpu: Gpu | str | None) -> tuple[Selector, Gpu]:
        """The selector that serves `gpu`, and the card. LookupError says why there is none."""
        raise NotImplementedError

    def _match(self, gpu: Gpu | str, offered: Sequence[Gpu]) -> tuple[Gpu, Gpu]:
        """The card, and the one among `offered` whose selector serves it."""
        card = cards.named(gpu, offered) if isinstance(gpu, str) else _checked_card(gpu)
        if card is None:
            known = ", ".join(cards.SHORT_NAMES)
            raise LookupError(f"there is no selector for the unknown card {gpu!r} (known: {known})")
        match = cards.best_match(card, self._lenders(card, offered))
        if match is None and (nearest := cards.best_match(card, offered)):
            raise LookupError(
                f"there is no selector for {card.name}, and it cannot borrow that of "
                f"{nearest.name}, because {self._why_not_lent(card, nearest)}"
            )
        if match is None:
            others = ", ".join(other.name for other in offered) or "none"
            raise LookupError(f"there is no selector for {card.name} (available: {others})")
        if not cards.is_same(card, match):
            self._warn(
                f"{card.name} with {card.sms} SMs has no selector of its own here, and borrows "
                f"that of {match.name} with {match.sms}. {_ADVICE}"
            )
        return card, match

    def _lenders(self, card: Gpu, offered: Sequence[Gpu]) -> Sequence[Gpu]:
        """Those whose selector the card may use, if it has their compute capability."""
        return [other for other in offered if not self._why_not_lent(card, other)]

    def _why_not_lent(self, card: Gpu, lender: Gpu) -> str | None:
        return None

    def _warn_unserved(self, reason: str) -> None:
        self._warn(f"{reason}, so the vendor instance is picked. {_ADVICE}")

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
        self.vendor = file.vendor
        self._ranker = Ranker(file)
        super().__init__(self)

    def ranking(
        self,
        problem: Any,
        gpu: Gpu | None = None,
        top: int | None = None,
        baseline: Instance | None = None,
    ) -> list[Instance]:
        """Every legal instance, best first, with no match rule, warning or last resort.

        `baseline` is the kernel that the vendor would run, where that is known.
        """
        if problem.key_names and not self.file.keys and self.file.instances == (VENDOR,):
            return [VENDOR]  # torch runs every operation
        self.check_operation(problem)
        ranked = self._ranker.ranked(problem, gpu or self.file.gpu, top, baseline)
        return [instance for instance, _ in ranked]

    def predicted_us(
        self,
        problem: Any,
        instances: Sequence[Instance],
        gpu: Gpu | None = None,
        baseline: Instance | None = None,
    ) -> list[float] | None:
        """None where no model serves the problem, and NaN for an instance that it does not know."""
        self.check_operation(problem)
        return self._ranker.predicted_us(problem, gpu or self.file.gpu, instances, baseline)

    def explain(
        self, problem: Any, gpu: Gpu | None = None, baseline: Instance | None = None
    ) -> Explanation:
        return explain(self._ranker, problem, gpu or self.file.gpu, baseline)

    def evidence(self, problem: Any, gpu: Gpu | None = None) -> Evidence:
        return evidence(self._ranker, problem, gpu or self.file.gpu)

    def picks(self, problem: Any, card: Gpu | None, top: int) -> list[Instance]:
        """The first of `ranking`, or else the vendor. `card` is as `answering` gives it."""
        if card and (ranked := self._ranker.ranked(problem, card, top)):
            return [instance for instance, _ in ranked]
        if card and self.file.keys and problem.kind not in self._key_kinds:
            raise LookupError(f"no instance of this selector was timed on a key like {problem}")
        if not self.vendor:
            raise LookupError(
                f"no instance of this selector is known to run {problem}, and it has no vendor "
                "instance: run `gemmpick train` on timings of such problems"
            )
        return [self.vendor]

    def time_us(self, problem: Any, card: Gpu, instance: Instance | str | None) -> float:
        """What `predict` gives."""
        name = self.file.gpu.name
        if not (scorer := self._ranker.scorer_for(problem)):
            raise LookupError(f"the selector for {name} has no model of times for {problem}")
        if (timed_on := scorer.model.card) != name:
            self._warn(f"times predicted for {problem.kind[1]} on {name} are those of {timed_on}")
        if instance is None:
            [chosen] = self.picks(problem, card, 1)
        else:
            chosen = _named(instance, self.file, problem, card)
        [time_us] = self.predicted_us(problem, [chosen], card) or [math.nan]
        if math.isnan(time_us):
            raise LookupError(f"the model of the selector for {name} does not know {chosen.name!r}")
        return time_us

    def pick_for(self, /, **key: Any) -> Instance:
        """As `pick`, for any operation, by the names of its key."""
        return self.rank_for(top=1, **key)[0]

    def rank_for(self, /, *, top: int = 3, **key: Any) -> list[Instance]:
        """As `rank`, for any operation, by the names of its key."""
        if not self.file.keys:
            return self.rank(top=top, **key)
        _check_top(top)
        return self.picks(self.key_from(key), self.file.gpu, top)

    def predict_for(self, /, *, instance: Instance | str | None = None, **key: Any) -> float:
        """As `predict`, for any operation, by the names of its key."""
        if not self.file.keys:
            return self.predict(instance=instance, **key)
        return self.time_us(self.key_from(key), self.file.gpu, instance)

    def key_from(self, named: Mapping[str, Any]) -> Key:
        """A category that was the same in every timing may be left out."""
        key = Key.checked({**self._default_words, **named})
        self.check_operation(key)
        return key

    def check_operation(self, problem: Any) -> None:
        if problem.key_names == self.file.keys:
            return
        if not self.file.keys:
            raise InputError(f"the selector is for dense GEMM, and not for {problem}")
        if not problem.key_names:
            require_dense(self.file)
        own, given = (", ".join(names) for names in (self.file.keys, problem.key_names))
        raise InputError(f"the selector has the keys {own}, not {given}")

    def uncovered(self, problem: Any) -> str | None:
        """The problem's kind in words, if the file has no choice to make on it."""
        if self._covered is None or problem.kind in self._covered:
            return None
        layout, dtype = problem.kind
        has_dtype = any(dtype == covered for _, covered in self._covered)
        return f"{dtype} in layout {layout}" if has_dtype else dtype

    @cached_property
    def _covered(self) -> set[tuple[str, str]] | None:
        """The kinds on which there is a choice. None stands for all."""
        lists = {(each.legality.kinds, each.family) for each in self.file.instances}
        if any(kinds is None and family != VENDOR_FAMILY for kinds, family in lists):
            return None
        return {kind for kinds, _ in lists for kind in kinds or ()}

    @cached_property
    def measured(self) -> Mapping[Any, Instance]:
        """The problems whose winner was timed."""
        return {problem: self.file.instances[at] for problem, at in self.file.measured.items()}

    @cached_property
    def _key_kinds(self) -> set[tuple[str, str]]:
        return set(self.file.keys_by_kind())

    @cached_property
    def _default_words(self) -> dict[str, str]:
        return self.file.default_words()

    def matching(self, gpu: Gpu | str | None) -> tuple[Selector, Gpu]:
        card, _ = self._match(self.file.gpu if gpu is None else gpu, [self.file.gpu])
        return self, card

    def __repr__(self) -> str:
        return f"<Selector for {self.file.gpu.name}, {len(self.file.instances)} instances>"


def _check_top(top: int) -> None:
    if isinstance(top, bool) or not hasattr(top, "__index__"):
        raise TypeError(f"top must be an integer, not {top!r}")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")


def _named(instance: Instance | str, file: SelectorFile, problem: Any, gpu: Gpu) -> Instance:
    if not isinstance(instance, Instance | str):
        raise TypeError(f"instance must be an Instance or its name, not {instance!r}")
    for known in file.instances:
        if known.name == str(instance):
            if reason := why_excluded(known, problem, gpu):
                raise InputError(f"{known.name} cannot run {problem}: {reason}")
            return known
    raise InputError(f"the selector has no instance {str(instance)!r}: `rank` lists its own")


def _checked_card(gpu: object) -> Gpu:
    if not isinstance(gpu, Gpu):
        raise TypeError(f"gpu must be a Gpu, a card's name or None, not {gpu!r}")
    if gpu.sms < 1:
        raise InputError(f"a GPU has at least one SM, not {gpu.sms}")
    return gpu
