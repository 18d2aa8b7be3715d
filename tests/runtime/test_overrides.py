"""Blocks of `enable` and `configure` that overlap, and plain calls among them."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import gemmpick
from gemmpick.runtime import settings
from gemmpick.selector import Selector
from tests.runtime.picks import ran, whole


def is_enabled():
    whole(4, 16).double() @ whole(16, 8).double()
    return bool(ran())


@pytest.mark.parametrize(
    ("block", "is_on"),
    [
        (gemmpick.enable, is_enabled),
        (lambda: gemmpick.configure(time_picks=True), lambda: settings.current.time_picks),
    ],
    ids=["enable", "configure"],
)
def test_blocks_that_overlap_on_two_threads_are_on_inside_both_and_off_after(block, is_on):
    with ThreadPoolExecutor(1) as thread:
        with block():
            second = thread.submit(lambda: block().__enter__()).result()
        assert is_on()
        thread.submit(second.__exit__, None, None, None).result()
    assert not is_on()


def test_a_block_undoes_only_its_own_settings_among_asyncio_tasks():
    async def hold(until, **changes):
        with gemmpick.configure(**changes):
            await until.wait()

    async def main():
        ends = asyncio.Event(), asyncio.Event()
        first = asyncio.create_task(hold(ends[0], time_picks=True))
        second = asyncio.create_task(hold(ends[1], batch_invariant=True))
        await asyncio.sleep(0)
        gemmpick.configure(enabled=False)
        ends[0].set()
        await first
        assert settings.current == settings.Settings(enabled=False, batch_invariant=True)
        ends[1].set()
        await second

    asyncio.run(main())
    assert settings.current == settings.Settings(enabled=False)


def test_a_block_undoes_the_plain_calls_in_it_but_not_another_threads():
    gemmpick.enable()
    with gemmpick.enable():
        gemmpick.disable()
        assert not is_enabled()
    assert is_enabled()
    with ThreadPoolExecutor(1) as thread, gemmpick.enable():
        thread.submit(gemmpick.disable).result()
    assert not is_enabled()


def test_a_replaced_selector_is_not_kept(selector_file):
    selector = Selector(selector_file)
    gemmpick.configure(selector=selector)
    replaced = weakref.ref(selector)
    del selector
    for _ in range(3):
        gemmpick.configure(selector=Selector(selector_file))
    gc.collect()  # a selector refers to itself
    assert replaced() is None
