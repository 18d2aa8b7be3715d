"""Run the examples of README.md and docs/*.md, with gemmpick[train] installed and no GPU.

A page's blocks run in order, in a scratch folder that holds the files of .ci/inputs.

    sh      Each line that starts with `gemmpick`. One that asks for the gpu extra has had its
            options checked; the block's later lines build on it, and are left out, but for those
            of the same command.
    python  All blocks, as one script, unless it imports torch.
    c       Each block, compiled and run.

tests/test_manual.py runs the scripts that import torch and, on a GPU, the commands that need one.
"""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
DATASET = ROOT / "tests/released/dataset.parquet"
BLOCK = re.compile(r"^```(sh|python|c)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ASKS_FOR_GPU = re.compile(r"pip install .*\[gpu")

Result = tuple[str, str]  # the verdict, and what to show


def fill(folder: Path, text: str) -> None:
    """Every dataset and timings table that a page names is a copy of the small dataset."""
    shutil.copytree(ROOT / ".ci/inputs", folder, dirs_exist_ok=True)
    for name in re.findall(r"\w+\.parquet", text):
        shutil.copy(DATASET, folder / name)
    columns = ["m", "n", "k", "batch", "layout", "dtype", "instance", "outcome", "time_us"]
    for name in re.findall(r"\w*timings\.csv", text):
        pd.read_parquet(DATASET, columns=columns).to_csv(folder / name, index=False)


def run(command: str, folder: Path, shown: str) -> Result:
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    if not done.returncode:
        return "ran", shown
    if ASKS_FOR_GPU.search(done.stderr):
        return "needs a GPU", shown
    return "FAILED", f"{shown}\n{done.stderr}"


def run_lines(block: str, folder: Path) -> Iterator[Result]:
    prefix = "gemmpick "
    for line in block.replace("\\\n", "").splitlines():
        if line.startswith(prefix):
            verdict, shown = run(line, folder, line)
            yield verdict, shown
            if verdict == "needs a GPU":
                prefix = " ".join(line.split()[:2])


def script_of(text: str) -> str:
    return "\n".join(block for language, block in BLOCK.findall(text) if language == "python")


def run_page(page: Path) -> list[Result]:
    text, results = page.read_text(encoding="utf-8"), []
    with TemporaryDirectory() as name:
        folder = Path(name)
        fill(folder, text)
        for language, block in BLOCK.findall(text):
            shown = f"{block.splitlines()[0]} ..."
            if language == "sh":
                results += run_lines(block, folder)
            elif language == "c":
                (folder / "example.c").write_text(block, encoding="utf-8")
                results.append(run("cc -Wall -Werror example.c && ./a.out", folder, shown))
        if (script := script_of(text)) and "import torch" not in script:
            results.append(run(shlex.join([sys.executable, "-c", script]), folder, "its Python"))
    return results


def main() -> None:
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    verdicts = set()
    with ThreadPoolExecutor(3) as pool:
        for page, results in zip(pages, pool.map(run_page, pages), strict=True):
            for verdict, shown in results:
                print(f"{page.name:16} {verdict:12} {shown}", flush=True)
                verdicts.add(verdict)
    if "FAILED" in verdicts or "ran" not in verdicts:
        sys.exit("an example of the manual fails, or none was found")


if __name__ == "__main__":
    main()
