"""Making a fork wait for the decisions that other threads are making.

A decision imports modules and compiles kernels, which takes locks. A child has only the thread that
forked, so it would wait for such a lock for ever. Decisions do not wait for each other.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gemmpick.runtime.hook import lock

_changed = threading.Condition()
_deciding: list[int] = []  # the threads' ids
_forking: list[int] = []


@contextmanager
def postponed() -> Iterator[None]:
    """No other thread forks inside this block."""
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: not _forking or thread in _deciding + _forking)
        _deciding.append(thread)
    try:
        yield
    finally:
        with _changed:
            _deciding.remove(thread)
            _changed.notify_all()


def _before_fork() -> None:
    _changed.acquire()
    _forking.append(threading.get_ident())
    _changed.wait_for(lambda: set(_deciding) <= set(_forking))


def _in_parent() -> None:
    _forking.remove(threading.get_ident())
    _changed.notify_all()
    _changed.release()


def _in_child() -> None:
    _forking.clear()
    _deciding[:] = (thread for thread in _deciding if thread == threading.get_ident())
    _changed.release()


# The later of these runs first. A decision may need the hook's lock, so that is taken last.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
