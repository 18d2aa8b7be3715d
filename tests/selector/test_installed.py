import subprocess
import sys
from pathlib import Path

import pytest

from gemmpick import selector
from gemmpick.core.errors import InputError
from gemmpick.core.instance import VENDOR
from gemmpick.selector import cards, visible
from gemmpick.selector.installed import SHIPPED_FOLDER, VENDOR_ONLY, Installed, user_folder
from gemmpick.selector.visible import VisibleCard

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(small_file, tmp_path):
    for name in ("H100", "H20"):
        file = small_file._replace(gpu=cards.named(name))
        (tmp_path / f"{name}.json").write_text(file.to_json())
    return tmp_path


def test_own_selector_first_then_the_nearest_of_the_same_capability(folder):
    installed = Installed(folder)
    assert installed.selector_for(cards.named("H20")).file.gpu.name == "NVIDIA H20"
    with pytest.warns(UserWarning, match="borrows") as caught:
        assert installed.selector_for(cards.named("H100 PCIe")).file.gpu == cards.H100
        assert installed.pick(128, 64, 64, gpu="H100 PCIe").name == "tma"
    assert len(caught) == 1


def test_no_selector_for_another_capability(folder):
    installed = Installed(folder)
    with pytest.warns(UserWarning, match="no selector for NVIDIA A100") as caught:
        assert installed.selector_for(cards.named("A100")) is None
        assert installed.rank(128, 64, 64, gpu="A100") == [VENDOR]
    assert len(caught) == 1


def test_the_users_selector_comes_first_however_the_card_is_described(folder):
    (own := folder / "own").mkdir()
    card = cards.H100._replace(bandwidth_gbs=3352)
    (own / "card.json").write_text(VENDOR_ONLY._replace(gpu=card).to_json())
    for asked in ("H100", cards.H100, card):
        assert Installed(own, folder).selector_for(asked).file.instances == (VENDOR,)


@pytest.mark.parametrize(
    ("setting", "home"),
    [("/data", "/data"), ("", "/me/.local/share"), ("relative", "/me/.local/share")],
)
def test_the_users_folder(monkeypatch, setting, home):
    monkeypatch.setenv("HOME", "/me")
    monkeypatch.setenv("XDG_DATA_HOME", setting)
    assert user_folder() == f"{home}/gemmpick/selectors"


def test_only_the_matching_file_is_parsed(folder):
    other = folder / "H20.json"
    other.write_text(other.read_text()[:-100])
    installed = Installed(folder / "absent", folder)
    assert installed.pick(128, 64, 64, gpu="H100").name == "tma"
    with pytest.raises(InputError, match="cut off"):
        installed.pick(128, 64, 64, gpu="H20")


@pytest.mark.parametrize(
    ("seen", "card"), [(None, cards.H100), (VisibleCard("NVIDIA H20", "GPU-1"), cards.named("H20"))]
)
def test_the_default_card(folder, monkeypatch, seen, card):
    monkeypatch.setattr(visible, "first_visible", lambda: seen)
    assert Installed(folder).matching(None)[1] == card


def test_a_visible_card_that_is_not_well_known_borrows_by_capability(folder, monkeypatch):
    monkeypatch.setattr(visible, "first_visible", lambda: VisibleCard("NVIDIA H9", "GPU-1", 90, 96))
    with pytest.warns(UserWarning, match="H9 with 96 SMs .* borrows that of NVIDIA H100"):
        assert Installed(folder).pick(128, 64, 64).name == "tma"


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (cards.named("H20"), "148 and 974 TFLOPS"),
        (cards.named("H20")._replace(tflops=633), "148 and 974 TFLOPS"),  # as the runtime sees it
        (cards.with_assumed_rates("NVIDIA H20-3e", 90, 78), "78 and 120 SMs"),
        (cards.H100._replace(sms=60), "450 and 974 TFLOPS"),  # a slice
    ],
)
def test_an_unlike_card_gets_torch_until_it_has_its_own_selector(card, cause, small_file, tmp_path):
    shipped = Installed(SHIPPED_FOLDER)
    assert shipped.serving(card) is None
    with pytest.warns(UserWarning, match=f"cannot borrow .*{cause}.*gemmpick tune") as caught:
        assert shipped.selector_for(card) is None
        assert shipped.rank(16, 50257, 768, gpu=card) == [VENDOR]
    assert len(caught) == 1
    (tmp_path / "tuned.json").write_text(small_file._replace(gpu=card).to_json())
    assert Installed(tmp_path, SHIPPED_FOLDER).pick(128, 64, 64, gpu=card).name == "tma"


@pytest.mark.parametrize(("operation", "is_lent"), [("experts", True), ("vllm_experts", False)])
def test_another_count_of_sms_borrows_only_where_that_was_timed(operation, is_lent):
    shipped = Installed(SHIPPED_FOLDER, operation=operation)
    assert shipped.serving(cards.named("H100 NVL"))
    assert bool(shipped.serving(cards.named("H100 PCIe"))) == is_lent
    if not is_lent:
        with pytest.raises(LookupError, match="have not been timed with another count of SMs"):
            shipped.matching("H100 PCIe")


@pytest.mark.parametrize("tree", [False, True], ids=["model", "tree"])
def test_the_first_pick_loads_only_numpy_and_a_tree_not_even_that(folder, tree):
    picker = f"selector.load({str(folder / 'H100.json')!r})" if tree else "selector"
    script = (
        "import sys; before = set(sys.modules)\n"
        f"from gemmpick import selector; {picker}.pick(16, 4096, 4096)\n"
        "loaded = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*loaded - sys.stdlib_module_names)"
    )
    root = Path(SHIPPED_FOLDER).parents[2]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert set(loaded.split()) == ({"gemmpick"} if tree else {"gemmpick", "numpy"})


def test_the_shipped_h100_selector(requests):
    picked = set()
    for request, problem in requests[:1000]:
        if problem.dtype in ("bfloat16", "float16"):
            instance = selector.pick(**request, gpu="H100")
            runs = instance.legality.admits(problem) and instance.legality.fits(cards.H100)
            assert runs or instance == VENDOR
            picked.add(instance)
    assert VENDOR in picked
    assert len(picked) > 5


@pytest.mark.parametrize("content", ['{"editor": "settings"}', "", "[1, 2"])
def test_a_stray_file_among_the_selectors_is_named_and_ignored(folder, content):
    (folder / "a_stray.json").write_text(content)
    (folder / "b_folder.json").mkdir()
    with pytest.warns(UserWarning, match=r"ignored.*(a_stray|b_folder)\.json") as caught:
        assert Installed(folder).pick(128, 64, 64, gpu="H100").name == "tma"
    assert len(caught) == 2


def test_a_shipped_selector_is_told_from_the_users(folder):
    installed = Installed(folder, SHIPPED_FOLDER)
    selectors = (installed.serving(cards.named(name)) for name in ("H100", "H200"))
    assert list(map(installed.is_shipped, selectors)) == [False, True]
