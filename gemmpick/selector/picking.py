"""`pick`, `rank` and `predict`: checking the request, matching the card, warning, remembering."""

import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmpick.core.dtypes import dtype_name
from gemmpick.core.errors import InputError
from gemmpick.core.gpu import Gpu
from gemmpick.core.instance import VENDOR, Instance
from gemmpick.core.problem import Problem, Variant, checked_alignment, default_variant
from gemmpick.selector import cards
from gemmpick.selector.file import SelectorFile, require_dense
from gemmpick.selector.plan import PickPlan
from gemmpick.selector.tables import Tables

if TYPE_CHECKING:
    from gemmpick.selector.keyed import KeyedPlan

REMEMBERED_PICKS = 65536  # past this, all are forgotten
_ADVICE = "For tuned picks, run `gemmpick tune` on that card, or `gemmpick collect` and `train`."


class PickOptions(NamedTuple):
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
        for name in ("bias", "fast_accum", "tf32", "preshuffled"):
            # Any text would count as true, "no" and "False" too.
            if isinstance(value := getattr(self, name), str | bytes):
                raise TypeError(f"{name} must be True or False, not {value!r}")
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
    """`pick`, `rank` and `predict`, over the selector that `matching` gives for a card."""

    # A `cached_property` in a subclass would slow the reading of ordinary attributes.
    __slots__ = ("_picks", "_plans", "_unmatched", "_warned")

    def __init__(self, unmatched: Tables) -> None:
        self._unmatched = unmatched  # its vendor instance answers for a card with no selector
        self._picks: dict[tuple[Any, ...], Instance] = {}
        self._plans: dict[tuple[Any, ...], PickPlan] = {}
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
            sizes = Problem.checked(m, n, k, batch).sizes
            return self.plan(PickOptions(layout, dtype, bias, gpu, **details)).best(*sizes)
        if instance is not None:
            return instance
        if len(self._picks) >= REMEMBERED_PICKS:
            self._picks, self._plans = {}, {}
        plan = self._plans.get(key[4:])
        if plan is None:
            Problem.checked(m, n, k, batch)  # a mistake comes before any warning
            plan = self._plans[key[4:]] = self.plan(
                PickOptions(layout, dtype, bias, gpu, **details)
            )
        instance = self._picks[key] = plan.best(m, n, k, batch)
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
        sizes = Problem.checked(m, n, k, batch).sizes
        return self.plan(PickOptions(layout, dtype, bias, gpu, **details)).ranked(*sizes)[:top]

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
        sizes = Problem.checked(m, n, k, batch).sizes
        plan = self.plan(PickOptions(layout, dtype, bias, gpu, **details))
        problem, card = plan.sized(*sizes), plan.tables.file.gpu.name
        if not plan.gpu:
            raise LookupError(f"no time can be predicted with no selector for the card. {_ADVICE}")
        if not plan.ranker:
            raise LookupError(f"the selector for {card} has no model of times for {problem}")
        if (timed_on := plan.ranker.model.card) != card:
            self._warn(f"times predicted for {problem.dtype} on {card} are those of {timed_on}")
        chosen = plan.best(*sizes) if instance is None else _named(instance, plan, problem)
        [time_us] = plan.predicted_us(sizes, [chosen]) or [math.nan]
        if math.isnan(time_us):
            raise LookupError(f"the model of the selector for {card} does not know {chosen.name!r}")
        return time_us

    def plan(self, options: PickOptions) -> PickPlan:
        problem = options.unsized_problem()
        try:
            tables, card = self.matching(options.gpu)
        except LookupError as reason:
            if self._unmatched.vendor is None:
                raise LookupError(f"{reason}, and no vendor instance to pick. {_ADVICE}") from None
            self._warn_unserved(str(reason))
            return PickPlan(self._unmatched, problem, None)
        require_dense(tables.file)
        if tables.vendor is not None:
            self._warn_if_uncovered(tables, problem)
        return PickPlan(tables, problem, card)

    def matching(self, gpu: Gpu | str | None) -> tuple[Tables, Gpu]:
        """The selector that serves `gpu`, and the card. LookupError says why there is none."""
        raise NotImplementedError

    def _match(self, gpu: Gpu | str, offered: Sequence[Gpu]) -> tuple[Gpu, Gpu]:
        """The card, and the one among `offered` whose selector serves it."""
        card = cards.named(gpu, offered) if isinstance(gpu, str) else _checked_card(gpu)
        if card is None:
            known = ", ".join(cards.SHORT_NAMES)
            raise LookupError(f"there is no selector for the unknown card {gpu!r} (known: {known})")
        match = cards.best_match(card, offered)
        if match is None:
            others = ", ".join(other.name for other in offered) or "none"
            raise LookupError(f"there is no selector for {card.name} (available: {others})")
        if not cards.is_same(card, match):
            self._warn(
                f"{card.name} with {card.sms} SMs has no selector of its own here, and borrows "
                f"that of {match.name} with {match.sms}. {_ADVICE}"
            )
        return card, match

    def _warn_unserved(self, reason: str) -> None:
        self._warn(f"{reason}, so the vendor instance is picked. {_ADVICE}")

    def _warn_if_uncovered(self, tables: Tables, problem: Problem) -> None:
        covered = tables.covered
        if covered is not None and (problem.layout, problem.dtype) not in covered:
            what = problem.dtype
            if any(dtype == problem.dtype for _, dtype in covered):
                what += f" in layout {problem.layout}"
            self._warn_unserved(f"the selector for {tables.file.gpu.name} does not cover {what}")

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

    def ranking(
        self, problem: Any, gpu: Gpu | None = None, top: int | None = None
    ) -> list[Instance]:
        """Every legal instance, best first, with no match rule, warning or last resort."""
        if self.file.instances == (VENDOR,) and not isinstance(problem, Problem):
            return [VENDOR]  # torch runs every operation
        if keyed := self._keyed_plan(problem):
            return keyed.legal(problem, gpu or self.file.gpu)[:top]
        return PickPlan(self.tables, problem, gpu or self.file.gpu).legal(*problem.sizes)[:top]

    def explain(self, problem: Any, gpu: Gpu | None = None) -> Any:
        from gemmpick.selector.explain import Explanation, explain

        if not isinstance(problem, Problem):
            return Explanation([], {})
        return explain(self.tables, problem, gpu or self.file.gpu)

    def predicted_us(
        self, problem: Problem, instances: Sequence[Instance], gpu: Gpu | None = None
    ) -> list[float] | None:
        """None where no model serves the problem, and NaN for an instance that it does not know."""
        if keyed := self._keyed_plan(problem):
            return keyed.predicted_us(problem, gpu or self.file.gpu, instances)
        plan = PickPlan(self.tables, problem, gpu or self.file.gpu)
        return plan.predicted_us(problem.sizes, instances)

    def pick_for(self, /, **key: Any) -> Instance:
        """As `pick`, for any operation, by the names of its key."""
        return self.rank_for(top=1, **key)[0]

    def rank_for(self, /, *, top: int = 3, **key: Any) -> list[Instance]:
        """As `rank`, for any operation, by the names of its key."""
        if not self.file.keys:
            return self.rank(top=top, **key)
        _check_top(top)
        problem = self._keyed.key_from(key)
        if not (ranked := self._keyed.legal(problem, self.file.gpu)):
            raise LookupError(f"no instance of this selector was timed on a key like {problem}")
        return ranked[:top]

    def predict_for(self, /, *, instance: Instance | str | None = None, **key: Any) -> float:
        """As `predict`, for any operation, by the names of its key."""
        if not self.file.keys:
            return self.predict(instance=instance, **key)
        name = str(self.pick_for(**key) if instance is None else instance)
        if not (named := [each for each in self.file.instances if each.name == name]):
            raise InputError(f"the selector has no instance {name!r}: `rank_for` lists its own")
        problem = self._keyed.key_from(key)
        [time_us] = self._keyed.predicted_us(problem, self.file.gpu, named) or [math.nan]
        if math.isnan(time_us):
            raise LookupError(f"the selector has no model of the time of {name!r} on {problem}")
        return time_us

    def _keyed_plan(self, problem: Any) -> Any:
        """None for dense GEMM."""
        if not self.file.keys and not isinstance(problem, Problem):
            raise InputError(f"the selector is for dense GEMM, and not for {problem}")
        return self._keyed if self.file.keys else None

    @cached_property
    def _keyed(self) -> "KeyedPlan":
        from gemmpick.selector.keyed import KeyedPlan

        return KeyedPlan(self.tables)

    @cached_property
    def measured(self) -> Mapping[Problem, Instance]:
        """The problems whose winner was timed."""
        return {problem: self.file.instances[at] for problem, at in self.file.measured.items()}

    def matching(self, gpu: Gpu | str | None) -> tuple[Tables, Gpu]:
        card, _ = self._match(self.file.gpu if gpu is None else gpu, [self.file.gpu])
        return self.tables, card

    def __repr__(self) -> str:
        return f"<Selector for {self.file.gpu.name}, {len(self.file.instances)} instances>"


def _check_top(top: int) -> None:
    if isinstance(top, bool) or not hasattr(top, "__index__"):
        raise TypeError(f"top must be an integer, not {top!r}")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}")


def _named(instance: Instance | str, plan: PickPlan, problem: Problem) -> Instance:
    from gemmpick.selector.explain import why_excluded

    if not isinstance(instance, Instance | str):
        raise TypeError(f"instance must be an Instance or its name, not {instance!r}")
    for known in plan.tables.file.instances:
        if known.name == str(instance):
            if reason := why_excluded(known, problem, plan.gpu or plan.tables.file.gpu):
                raise InputError(f"{known.name} cannot run {problem}: {reason}")
            return known
    raise InputError(f"the selector has no instance {str(instance)!r}: `rank` lists its own")


def _checked_card(gpu: object) -> Gpu:
    if not isinstance(gpu, Gpu):
        raise TypeError(f"gpu must be a Gpu, a card's name or None, not {gpu!r}")
    if gpu.sms < 1:
        raise InputError(f"a GPU has at least one SM, not {gpu.sms}")
    return gpu
