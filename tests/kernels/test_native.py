"""The cache of compiled modules, which the hook and the launcher share."""

import pytest

from gemmpick.kernels import native

SOURCE = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "small", "It loads.", -1};
PyMODINIT_FUNC PyInit_small(void) { return PyModule_Create(&definition); }
"""
DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:4096] + bytes(4096) + content[8192:],
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))

    def built(source=SOURCE):
        (tmp_path / "small.c").write_text(source)
        return native.built([tmp_path / "small.c"], [], "")

    return built


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_module_is_built_again_and_a_sound_one_is_not(damage, build, monkeypatch):
    module = build()
    module.write_bytes(DAMAGES[damage](module.read_bytes()))
    with monkeypatch.context() as no_compiler, pytest.raises(native.BuildError, match="absent"):
        no_compiler.setenv("CC", "/absent")
        build()
    assert native.imported(build()).__doc__ == "It loads."
    monkeypatch.setenv("CC", "/absent")
    assert build() == module


def test_a_module_that_this_machine_cannot_load_is_a_build_error(build):
    module = build(SOURCE + "extern int missing; int *used = &missing;")
    with pytest.raises(native.BuildError, match=r"small.*cannot be loaded.*missing"):
        native.imported(module)
