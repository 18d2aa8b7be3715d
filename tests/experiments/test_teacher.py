import os
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("xgboost")

from gemmpick.collect.crew import Crew
from gemmpick.experiments.guidance import starting_model
from gemmpick.experiments.teacher import Teacher
from gemmpick.models.timings import Timings
from gemmpick.selector.cards import H100
from tests.models import simulated

PROBLEMS = simulated.problems(61)
COLUMNS = range(len(simulated.INSTANCES))
FASTER = H100._replace(bandwidth_gbs=4800.0, tflops=2000.0)


@pytest.fixture(scope="module")
def model():
    return starting_model(
        Timings.of(simulated.dataset(PROBLEMS[:30])), H100, FASTER, simulated.INSTANCES
    )


@pytest.fixture(scope="module")
def teacher(model):
    with Crew(2) as crew:
        yield Teacher.of(model, FASTER, crew)


def test_a_model_keeps_the_rates_that_it_learnt_with_and_the_selector_gets_the_cards(teacher):
    assert (teacher.model.gpu, teacher.gpu) == (H100, FASTER)


def test_several_processes_predict_as_one_does(model, teacher):
    expected = model.log_times(PROBLEMS, COLUMNS, 3)
    np.testing.assert_allclose(teacher.log_times(PROBLEMS, COLUMNS, 3), expected, atol=1e-5)


def test_each_process_samples_other_problems(teacher):
    sampled = teacher.sampled_like(PROBLEMS, 200)
    assert len(sampled) == 200 and len(set(sampled)) > 190


class Fragile:
    """Ends any process but the one that made it."""

    def __init__(self):
        self.home = os.getpid()

    def log_times(self, problems, *_):
        if os.getpid() != self.home:
            os._exit(9)
        return np.array([problem.m for problem in problems])


def test_the_share_of_a_lost_process_is_done_here(teacher):
    found = replace(teacher, model=Fragile()).log_times(PROBLEMS, COLUMNS)
    assert found.tolist() == [problem.m for problem in PROBLEMS]
