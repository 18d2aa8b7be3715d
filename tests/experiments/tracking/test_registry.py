import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gemmpick import experiments, selector
from gemmpick.core.errors import InputError
from gemmpick.core.instance import Instance
from gemmpick.experiments.tracking import registry as registries
from gemmpick.experiments.tracking.registry import Registry, open_store
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import H100
from gemmpick.selector.file import SelectorFile
from gemmpick.tune import user_selectors

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytest.importorskip("mlflow")


def always(name, family="tiled", gpu=H100):
    return Selector(SelectorFile.plain(gpu, [Instance(name, family)], [0]))


def installed_name():
    return selector.load(user_selectors.path_for(H100)).file.instances[0].name


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return Registry(open_store(None), H100)


def test_a_selector_of_other_kernels_never_takes_the_place_of_gemmpicks(registry):
    for theirs in (always("mine", "external"), always("cublas", "vendor")):
        with pytest.raises(InputError, match="needs a --name"):
            experiments.register(theirs)
    with pytest.raises(InputError, match="choose another --name"):
        experiments.register(theirs, name=registry.name)
    assert registry.champion() is None

    experiments.register(theirs, name="mine")
    with pytest.raises(InputError, match="cannot be installed"):
        experiments.fetch(name="mine")
    assert not Path(installed.user_folder()).exists()

    # On a card where gemmpick has no selector, it displaces none.
    other = H100._replace(name="MI300X", capability=0, sms=304)
    experiments.register(always("mine", "external", other), name="amd")
    assert experiments.fetch(name="amd").path == user_selectors.path_for(other)


def test_a_rollback_that_failed_takes_the_same_step_again(registry, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    for name in "abc":
        experiments.register(always(name))
    (blocker := Path(installed.user_folder())).touch()  # even root cannot write below a file
    with pytest.raises(OSError):
        experiments.rollback(gpu="H100")
    assert registry.champion() == 3
    blocker.unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Registry, "set_champion", interrupt)
        experiments.rollback(gpu="H100")
    assert experiments.rollback(gpu="H100").version == registry.champion() == 2
    assert installed_name() == "b"


def test_a_selector_is_installed_only_together_with_its_promotion():
    user_selectors.install(always("a").file)
    with pytest.raises(KeyboardInterrupt), user_selectors.installing(always("b").file):
        raise KeyboardInterrupt
    assert installed_name() == "a"


def test_two_first_registrations_at_once_both_count(registry, cli, tmp_path):
    paths = [user_selectors.write(always(name).file, tmp_path / name) for name in "ab"]
    with ThreadPoolExecutor() as threads:
        done = list(threads.map(lambda path: cli("register", path), paths))
    assert [(each.returncode, each.stderr) for each in done] == [(0, "")] * 2
    champion = registry.champion()
    assert {champion, registry.predecessor(champion)} == {1, 2}


def test_a_model_that_another_machine_has_just_made_is_used(monkeypatch):
    experiments.register(always("a"))
    look_up, stale = registries._model, [None]
    monkeypatch.setattr(registries, "_model", lambda *a: stale.pop() if stale else look_up(*a))
    assert experiments.register(always("b")).version == 2


def test_the_registry_is_where_its_variable_says(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/gemmpick/models.db")
    for name in "ab":
        experiments.register(always(name))
    assert experiments.rollback(gpu="H100").version == 1 and installed_name() == "a"
    assert registry.champion() is None
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "nonsense://x")
    with pytest.raises(InputError, match=r"nonsense://x.*unset MLFLOW_REGISTRY_URI"):
        open_store(None)
