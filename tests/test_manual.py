"""The manual against the code. `make package` runs the examples that need no torch."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from gemmpick import dataset
from gemmpick.cli import build_app
from gemmpick.cli.commands import collect, train
from gemmpick.core import key, problem
from gemmpick.dataset import parquet
from gemmpick.dataset.foreign import reading as timings_files
from gemmpick.dataset.foreign import requirements, timings
from gemmpick.estimate import steps
from gemmpick.experiments.api.tune import MOST_MINUTES
from gemmpick.models.timings import MAX_PAIRS
from gemmpick.selector import file as selector_file
from gemmpick.selector.installed import SHIPPED_FOLDER
from gemmpick.workloads import (
    builder,
    cutlass,
    instance_table,
    json_files,
    json_stream,
    logs,
    profiler_trace,
    text,
)
from gemmpick.workloads.model_config.config import MAX_LAYERS
from gemmpick.workloads.model_config.headers import MAX_TENSORS
from gemmpick.workloads.model_config.quantisation import MAX_PATTERN_SECONDS
from gemmpick.workloads.model_config.recorded import MAX_RECORDING_BYTES, MAX_RECORDING_SECONDS
from tests.conftest import HAS_GPU, PYTHONPATH, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = get_command(build_app()).commands
EXAMPLES = runpy.run_path(str(ROOT / ".ci/examples.py"))
TEXTS = {page.name: page.read_text(encoding="utf-8") for page in PAGES}
SCRIPTS = {name: EXAMPLES["script_of"](page) for name, page in TEXTS.items()}
# The last value of an option counts. With a workload, so short a run of `tune` is no error.
SHORTENED = {
    "collect": ["--minutes", "0.2"],
    "tune": ["--minutes", "1", "--workload", "shapes.csv"],
}


def reference(heading):
    page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(heading):
    lines = [line for line in reference(heading).splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def amount(words):
    number, _, unit = words.partition(" ")
    base, _, power = number.replace(",", "").partition("^")
    return int(base) ** int(power or 1) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit]


def most(module, option):
    return module.command.__annotations__[option].__metadata__[0].max


def test_the_limits_are_the_codes():
    assert {what: amount(limit) for what, limit in rows("Limits")} == {
        "Each of m, n, k and batch": problem.MAX_SIZE,
        "The number in a key": key.MAX_KEY_VALUE,
        "A workload or timings file, decompressed": text.MAX_FILE_BYTES,
        "One line of such a file": text.MAX_LINE_CHARS,
        "Distinct problems in a workload": builder.MAX_PROBLEMS,
        "A profiler trace, decompressed": profiler_trace.MAX_TRACE_BYTES,
        "One event of a trace": json_stream.MAX_VALUE_CHARS,
        "Threads in a trace": profiler_trace.MAX_THREADS,
        "A model's config": json_files.MAX_CONFIG_BYTES,
        "Levels of nesting in a config": json_files.MAX_CONFIG_DEPTH,
        "Layers in a config, or in one of its lists of layers": MAX_LAYERS,
        "Seconds to match a config's patterns": MAX_PATTERN_SECONDS,
        "Tensors in a checkpoint": MAX_TENSORS,
        "Seconds to build a config's model in transformers": MAX_RECORDING_SECONDS,
        "Memory for that": MAX_RECORDING_BYTES,
        "Distinct problems in an estimate": steps.MAX_PROBLEMS,
        "Counts of tokens in an estimate": steps.MAX_STEPS,
        "Problems from one CUTLASS command": cutlass.MAX_EXPANSION,
        "Problems from all the ranges in one file": logs.MAX_FILE_EXPANSION,
        "An instance table": instance_table.MAX_TABLE_CHARS,
        "Lines in a timings file": timings_files.MAX_LINES,
        "Timings, in all such files": timings.MAX_TIMINGS,
        "Distinct problems, in all such files": timings.MAX_PROBLEMS,
        "Distinct instances, in all such files": timings.MAX_INSTANCES,
        "Characters in an instance's name": timings.MAX_NAME_LENGTH,
        "Conditions that one instance requires": requirements.MAX_BOUNDS,
        "Rows in a dataset": parquet.MAX_ROWS,
        "Problems times instances, for training": MAX_PAIRS,
        "A selector file": selector_file.MAX_BYTES,
        "Instances in a selector": selector_file.MAX_INSTANCES,
        "`collect --sample`": most(collect, "sample"),
        "`train --search`": most(train, "search"),
        "`tune --minutes`": MOST_MINUTES,
    }


def test_every_command_is_listed():
    assert {row[0].strip("`").split()[0] for row in rows("Commands")} == set(COMMANDS)


def test_every_variable_of_ours_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("gemmpick/**/*.py"))
    listed = re.findall(r"GEMMPICK_\w+", reference("Environment variables"))
    macros = {"GEMMPICK_CONTENTS"}  # of the C export
    assert set(listed) == set(re.findall(r'"(GEMMPICK_\w+)"', source)) - macros


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, link


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXTS[page], re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [name for name in SCRIPTS if "import torch" in SCRIPTS[name]])
def test_examples_with_torch_run(page, tmp_path):
    script, variables = SCRIPTS[page], {"PYTHONPATH": PYTHONPATH, "GEMMPICK_STRICT": "1"}
    if not HAS_GPU:
        script = script.replace('"cuda"', '"cpu"')
        variables["GEMMPICK_SELECTOR"] = str(Path(SHIPPED_FOLDER, "h100.json"))
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize(
    "page", ["README.md", "bench.md", "collecting.md", "runtime.md", "tuning.md"]
)
def test_commands_run_on_a_card(page, cli, tmp_path):
    EXAMPLES["fill"](tmp_path, "")
    lines = re.findall(r"^gemmpick (.+)", "".join(blocks(page, "sh")), re.MULTILINE)
    assert lines
    if any(line.startswith("tune") for line in lines):
        pytest.importorskip("mlflow")
    for words in (shlex.split(line, comments=True) for line in lines):
        data = {"XDG_DATA_HOME": str(tmp_path / "data"), "MLFLOW_TRACKING_URI": ""}
        done = cli(*words, *SHORTENED.get(words[0], ()), env=data)
        assert done.returncode == 0, (words, done.stderr)


def test_the_excerpt_is_from_the_example_that_runs():
    [excerpt] = blocks("autotune.md", "py")
    assert excerpt.strip() in (ROOT / "examples/learn_softmax.py").read_text(encoding="utf-8")


def test_the_table_of_keys_is_the_one_that_its_commands_read():
    assert blocks("operations.md", "csv") == [(ROOT / ".ci/inputs/layers.csv").read_text()]


def test_the_timings_table_is_read(tmp_path):
    [table] = [each for each in blocks("own-timings.md", "csv") if "time_us" in each]
    (path := tmp_path / "timings.csv").write_text(table)
    assert list(dataset.load([path]).rows.time_us) == [14.5, 9.5]
