"""Gluon is experimental and slow to import, so only a plan or a digest that needs it imports it."""

from collections.abc import Callable

from gemmpick.kernels.backends.launch import Launch


def specialised_planner() -> Callable[..., Launch]:
    from gemmpick.kernels.grouped.device.warp_specialised import specialised_launch

    return specialised_launch
