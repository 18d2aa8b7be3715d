"""Write the problems of the published suites as a workload.

python benchmarks/suites.py [aligned] [llm] [llm_fp8] [llm_ragged] [models] [seeds] > suites.csv
"""

import argparse
import csv
import json
import sys
from pathlib import Path

SUITES = ("aligned", "llm", "llm_fp8", "llm_ragged", "models", "seeds")
COLUMNS = "m n k layout dtype batch bias scale out_dtype fast_accum tf32 preshuffled count"


def results(suite: str) -> list[dict]:
    return json.loads((Path(__file__).parent / "results" / f"{suite}.json").read_text())["results"]


def workload_row(result: dict) -> dict:
    sizes, layout, dtype, *words = result["problem"].split()
    details = {name: value or True for name, _, value in (word.partition("=") for word in words)}
    row = dict(zip("mnk", map(int, sizes.split("x")), strict=True))
    return row | details | {"layout": layout, "dtype": dtype, "count": result["count"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: all")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    table = csv.DictWriter(sys.stdout, COLUMNS.split())
    table.writeheader()
    table.writerows(workload_row(result) for suite in suites for result in results(suite))


if __name__ == "__main__":
    main()
