"""tools/compile_for_card.py, with a stand-in for the compiler, which takes minutes."""

from types import SimpleNamespace

import pytest

from gemmpick.selector import cards
from tools import compile_for_card

L40S = cards.named("L40S")


@pytest.fixture
def check(monkeypatch, capsys):
    def checked(shared_bytes_of):
        def compiled(binary):
            assert binary.capability == 89
            return SimpleNamespace(metadata=SimpleNamespace(shared=shared_bytes_of(binary)))

        monkeypatch.setattr(compile_for_card, "compiled", compiled)
        monkeypatch.setattr(compile_for_card, "PROBLEMS_PER_DTYPE", 50)
        return compile_for_card.faults_of("grouped_mm", L40S, 2), capsys.readouterr().out

    return checked


def test_too_much_shared_memory_is_a_fault(check):
    assert check(lambda binary: 0)[0] == 0
    faults, said = check(lambda binary: L40S.shared_bytes + 1)
    assert faults > 0 and f"{faults} faults in {faults} instances" in said
    assert said.count("takes 101,377 bytes of shared memory") == faults


def test_an_error_of_the_compiler_is_a_fault(check):
    faults, said = check(lambda binary: 1 // 0)
    assert faults > 0 and said.count("was not compiled") == faults
