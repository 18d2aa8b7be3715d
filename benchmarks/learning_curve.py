"""Held-out efficiency against the number of training problems, on bundled timings. Needs no GPU.

python benchmarks/learning_curve.py
"""

from gemmpick.dataset import BUNDLED, load
from gemmpick.models.fitting import fit
from gemmpick.models.scoring import Scores
from gemmpick.models.settings import TrainingSettings
from gemmpick.models.split import Split
from gemmpick.models.timings import Timings
from gemmpick.models.transfer import some

HALVINGS = 4


def main() -> None:
    dataset = load([BUNDLED])
    whole = Timings.of(dataset).usable()
    held_out = Split().held_out(whole.problems)
    training, test = whole.where(~held_out), whole.where(held_out)
    print("problems    mean     p10")
    for halvings in range(HALVINGS, -1, -1):
        part = some(training, len(training.problems) >> halvings)
        file = fit(part, whole, dataset.gpu, TrainingSettings()).file
        figures = Scores.of_selector(test, file).summary()["efficiency"]
        print(f"{len(part.problems):8}{figures['mean']:8.3f}{figures['p10']:8.3f}", flush=True)


if __name__ == "__main__":
    main()
