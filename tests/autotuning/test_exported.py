"""Exporting the timings of one run, and using them on other machines."""

import importlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import gemmpick
from gemmpick.autotuning import exported, store
from gemmpick.core.errors import InputError
from gemmpick.core.key import Key
from tests.autotuning import kernels
from tests.autotuning.kernels import Clock, add_one, call, configs, how, timed_by_block

pytestmark = pytest.mark.usefixtures("taken_over", "known_order")
MANY = 32, 64, 128, 256, 512, 2, 4, 8, 63, 65  # the last two are likely, and do not compile


def outcome(n=20, fastest=4, module=kernels, **options):
    """In a new process: the block that runs, how it was chosen, and how many were timed."""
    kernel, timed = module.timed_by_block(lambda block: 1 + abs(block - fastest), MANY, **options)
    assert call(kernel, n) == [1]
    return kernel.best_config.kwargs["BLOCK"], *how(kernel), len(timed)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Exported from this card and another, where other configs win."""
    other = store.INTERPRETER._replace(name="other")
    with monkeypatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path / "author"))
        assert outcome() == (8, "timed", 6)
        patch.setenv("GEMMPICK_AUTOTUNE_EXPORT", str(tmp_path / "exported"))
        assert outcome() == (4, "timed", 2)  # the configs that the shortlist left out
        patch.setattr(store, "current_gpu", lambda: other)
        assert outcome(fastest=512) == (512, "timed", 8)
    return tmp_path / "exported"


@pytest.mark.parametrize("mode", ["1", "predict"])
def test_each_card_gets_its_own_winner_with_no_timing(folder, monkeypatch, mode):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", mode)
    monkeypatch.setenv("GEMMPICK_AUTOTUNE_FOLDER", str(folder))
    assert outcome() == (4, "shipped", 0)
    assert outcome(n=21) == ((4, "timed", 6) if mode == "1" else (4, "predicted", 0))
    monkeypatch.setattr(store, "current_gpu", lambda: store.INTERPRETER._replace(name="other"))
    assert outcome() == (512, "shipped", 0)
    assert all(path.stat().st_size < 600 for path in folder.rglob("*.json"))


def test_a_folder_in_the_kernels_package_is_found(folder, tmp_path, monkeypatch):
    (package := tmp_path / "some_library" / "ops").mkdir(parents=True)
    shutil.copy(kernels.__file__, package)
    folder.rename(package.parent / "gemmpick_tuned")
    monkeypatch.syspath_prepend(tmp_path)
    assert outcome(module=importlib.import_module("some_library.ops.kernels")) == (4, "shipped", 0)


def test_the_decorator_takes_the_folder_as_its_selector(folder):
    assert outcome(autotune=gemmpick.autotune, selector=folder) == (4, "shipped", 0)


def test_stored_keys_are_exported_with_no_timing(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "author"))
    monkeypatch.setenv("GEMMPICK_AUTOTUNE_EXPORT", str(tmp_path / "again"))
    assert outcome() == (4, "stored", 0)
    [path] = (tmp_path / "again").rglob("*.json")
    assert path.read_bytes() == (folder / path.parent.name / path.name).read_bytes()


def test_a_changed_kernel_does_not_use_the_folder(folder, monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE_FOLDER", str(folder))
    kernel, _ = timed_by_block(float, MANY[:-1])
    call(kernel, 20)
    assert how(kernel) == ["timed"]


def test_a_damaged_shipped_file_is_named_and_the_key_is_timed(folder, monkeypatch):
    monkeypatch.setenv("GEMMPICK_AUTOTUNE_FOLDER", str(folder))
    for path in folder.rglob("*.json"):
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(UserWarning, match=r"add_one-.*json is damaged"):
        assert outcome()[1:] == ("timed", 6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "upgrade gemmpick"),
        ({"keys": [[{"n": 1}, [[-1, 1.0]]]]}, "damaged"),
        ({"keys": [[{"n": 1}, [[0, "1"]]]]}, "damaged"),
        ({"keys": [[{"n": [1]}, [[0, 1.0]]]]}, "damaged"),
        ({"keys": [[{"n": float("nan")}, [[0, 1.0]]]]}, "damaged"),
        ({"configs": None}, "damaged"),
    ],
)
def test_a_file_that_is_not_understood_is_neither_read_nor_replaced(tmp_path, change, cause):
    path, key = tmp_path / "kernel.json", Key.checked({"n": 1})
    exported.add(path, key, {"a": 1.0})
    path.write_text(text := json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        exported.add(path, key, {"a": 2.0})
    assert path.read_text() == text


def test_writers_that_add_at_once_lose_no_key(tmp_path):
    path, keys = tmp_path / "kernel.json", [Key.checked({"n": n}) for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: exported.add(path, key, {"a": 1.0}), keys))
    assert exported.read(path) == {key: {"a": 1.0} for key in keys}


@pytest.mark.parametrize(
    ("mode", "variable", "cause"),
    [
        ("1", "EXPORT", "EXPORT .* cannot be written"),
        ("predict", "EXPORT", "needs timings"),
        ("1", "FOLDER", "FOLDER must name a folder"),
    ],
)
def test_a_bad_folder_is_refused_before_any_timing(tmp_path, monkeypatch, mode, variable, cause):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GEMMPICK_AUTOTUNE", mode)
    monkeypatch.setenv(f"GEMMPICK_AUTOTUNE_{variable}", str(tmp_path / "file"))
    kernel = gemmpick.autotune(configs(64, 128), ["n"], do_bench=Clock())(add_one)
    with pytest.raises(InputError, match=cause):
        call(kernel)
    assert kernel.do_bench.calls == 0
