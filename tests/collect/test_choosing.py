import math
from contextlib import nullcontext

import pytest

from gemmpick import experiments
from gemmpick.collect import opening
from gemmpick.collect.choosing import Chooser
from gemmpick.collect.collector import collect, contenders
from gemmpick.core.problem import Problem
from gemmpick.kernels.dense.space import SPACE
from gemmpick.models.split import Split
from gemmpick.selector import Selector, installed
from gemmpick.selector.cards import H100, named
from tests.collect.made_up import MadeUpCard

pytestmark = pytest.mark.usefixtures("library_is_available")
EVERY = SPACE.instances()
PROBLEM = Problem(600, 4096, 4096)


def of_large(instances):
    return list(filter(SPACE.is_sampled, instances))


@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        Problem(1, 64, 512, bias=True),
        Problem(9, 9, 9),
        Problem(8192, 8192, 8192, layout="cr"),
    ],
    ids=str,
)
def test_with_no_limit_it_chooses_every_contender_once(problem):
    chosen = Chooser(EVERY, H100).tuned(problem, len(EVERY))
    assert sorted(map(str, chosen)) == sorted(map(str, contenders(problem, EVERY)))


def test_the_likeliest_are_the_selectors_first_and_a_sample_reaches_further_down():
    chooser, ranking = Chooser(EVERY, H100), installed.INSTALLED.serving(H100).ranking(PROBLEM)
    first = of_large(contenders(PROBLEM, map(SPACE.instance_named, map(str, ranking))))[:12]
    likeliest, sample = chooser.likeliest(PROBLEM, 600), chooser.sample(PROBLEM)
    assert likeliest[:12] == sample[:12] == first
    assert (len(set(likeliest)), len(set(sample))) == (600, 40)
    assert set(sample) - set(likeliest[:100])


def test_a_sample_has_more_likely_ones_where_the_model_cannot_tell_them_apart(monkeypatch):
    chooser = Chooser(EVERY, H100)
    likeliest = chooser.likeliest(PROBLEM, 200)[:28]
    for step, has_all in ((0.0, True), (1.0, False)):
        predicted = [10 + step * place for place in range(28)]
        monkeypatch.setattr(Selector, "predicted_us", lambda *_, us=predicted: us)
        assert (chooser.sample(PROBLEM)[:28] == likeliest) == has_all


def test_with_no_selector_the_sample_is_random_and_follows_the_problem(monkeypatch, tmp_path):
    monkeypatch.setattr(installed, "SHIPPED_FOLDER", str(tmp_path))
    first, again, other = (
        Chooser(EVERY, H100).sample(PROBLEM._replace(k=k)) for k in (4096, 4096, 8192)
    )
    assert first == again and len(first) == 40 and len({*first} & {*other}) < 10


def test_a_card_that_the_family_does_not_fit_gets_none_of_it():
    assert Chooser(EVERY, named("A100")).sample(PROBLEM) == []


def test_collect_times_more_on_a_problem_that_training_holds_out(monkeypatch, tmp_path):
    card, problems = MadeUpCard(), [PROBLEM._replace(m=m) for m in range(600, 620)]
    monkeypatch.setattr(opening, "source_per_model", lambda *_: nullcontext([card]))
    experiments.collect(tmp_path / "out.parquet", workload=problems)
    counts = [len(of_large(job.instances)) for job in card.jobs]
    assert counts == [600 if x else 40 for x in Split().held_out(problems)] and 600 in counts


def test_a_resumed_run_keeps_the_samples_that_another_selector_chose(monkeypatch, tmp_path):
    def jobs(**options):
        collect(
            card := MadeUpCard(), {PROBLEM: 1}, EVERY, tmp_path / "out.parquet", math.inf, **options
        )
        return card.jobs

    [first] = jobs()
    monkeypatch.setattr(installed, "SHIPPED_FOLDER", str(tmp_path))
    assert jobs() == []
    [more] = jobs(held_out={PROBLEM})
    assert len(more.instances) == 560 and {*more.instances}.isdisjoint(first.instances)
