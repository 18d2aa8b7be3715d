"""From a pandas table of timings to a pick. Needs the train extra, and no GPU.

python examples/table_to_pick.py [TIMINGS.csv]
"""

import sys

import pandas as pd

from gemmpick import experiments
from gemmpick.dataset import BUNDLED

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1])
else:  # some of the bundled H100 timings stand in for your own
    table = pd.read_parquet(BUNDLED).query("dtype == 'bfloat16' and layout == 'rc' and m <= 16")
    table = table[
        ["m", "n", "k", "layout", "dtype", "batch", "bias", "instance", "time_us"]
    ].dropna()

result = experiments.train(table, gpu="H100")
print("held-out efficiency:", result.evaluation.efficiency)
print("pick:", result.selector.pick(8, 4096, 4096))
print(f"predicted: {result.selector.predict(8, 4096, 4096):.1f} µs")
print(f"MLflow model: runs:/{result.run_id}/model")
