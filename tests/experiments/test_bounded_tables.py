"""A table that leaves out the pairs that its kernels cannot run, from training to every export."""

import runpy
import subprocess

import pandas as pd
import pytest

from gemmpick import experiments, selector
from gemmpick.selector.export import c_header, python_module
from tests.models.test_shown_bounds import KERNELS, shapes, table

pytestmark = pytest.mark.filterwarnings("ignore:.*fills in")

# The table has no N above 8,192, so only the user can know that the general kernel has a limit.
STATED = pd.DataFrame({"instance": list(KERNELS), "requires": "n <= 10000"})
ASKED, TOO_WIDE = shapes(200, seed=1), (8, 2**14, 128)
FASTEST = [
    min((time_us, name) for name, (runs, time_us) in KERNELS.items() if runs(*shape))[1]
    for shape in ASKED
]
DRIVER = r"""
#include "selector.h"
#include <stdio.h>
int main(void) {
    int m, n, k;
    while (scanf("%d %d %d", &m, &n, &k) == 3) {
#ifdef KEYS
        gemmpick_value key[] = {{"m", m, NULL}, {"n", n, NULL}, {"k", k, NULL}};
        const gemmpick_instance *best = gemmpick_pick_for(key, 3);
#else
        const gemmpick_instance *best = gemmpick_pick_instance(m, n, k, "rc", "bfloat16", 1, 0, 0);
#endif
        puts(best ? best->name : "none");
    }
    return 0;
}
"""


@pytest.fixture(scope="module", params=["dense", "keys"])
def trained(request, tmp_path_factory):
    rows, folder = table(shapes(300)), tmp_path_factory.mktemp("bounded")
    if request.param == "keys":
        rows = rows.rename(columns={size: f"key_{size}" for size in "mnk"})
    uri = f"sqlite:///{folder}/runs.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return experiments.train(rows, STATED, out=folder / "a.json", tracking_uri=uri, gpu="H100")


def assert_obeys_bounds(pick):
    assert [pick(m=m, n=n, k=k).name for m, n, k in ASKED] == FASTEST
    with pytest.raises(LookupError):
        pick(**dict(zip("mnk", TOO_WIDE, strict=True)))


def test_the_pick_is_the_fastest_kernel_that_can_run(trained):
    assert_obeys_bounds(selector.load(trained.path).pick_for)


def test_the_python_export_obeys_the_bounds(trained, tmp_path):
    file = trained.selector.file
    (tmp_path / "picks.py").write_text(python_module(file, file.gpu))
    exported = runpy.run_path(str(tmp_path / "picks.py"))
    assert_obeys_bounds(exported["pick_for" if file.keys else "pick_instance"])


def test_the_c_export_obeys_the_bounds(trained, tmp_path):
    file = trained.selector.file
    (tmp_path / "selector.h").write_text(c_header(file, file.gpu))
    (tmp_path / "main.c").write_text("#define KEYS\n" * bool(file.keys) + DRIVER)
    subprocess.run(["gcc", "-std=c99", "main.c"], cwd=tmp_path, check=True)
    asked = "".join(f"{m} {n} {k}\n" for m, n, k in [*ASKED, TOO_WIDE])
    answers = subprocess.check_output(["./a.out"], cwd=tmp_path, input=asked, text=True)
    assert answers.split() == [*FASTEST, "none"]


def test_the_mlflow_model_obeys_the_bounds(trained):
    import mlflow

    [path] = trained.path.parent.rglob("MLmodel")
    model = mlflow.pyfunc.load_model(str(path.parent))
    assert model.predict(pd.DataFrame(ASKED, columns=list("mnk")))["instance"].tolist() == FASTEST
    with pytest.raises(mlflow.MlflowException, match="no instance"):
        model.predict(pd.DataFrame([TOO_WIDE], columns=list("mnk")))
