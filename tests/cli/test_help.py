"""Help takes short cuts to start quickly. It must still say what the whole app would."""

import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from gemmpick.cli import build_app

COMMANDS = get_command(build_app()).commands
SLOW_TO_IMPORT = {"numpy", "pandas", "pydantic", "rich.console", "torch"}
LISTING_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}


def example(name):
    return COMMANDS[name].help.rpartition("Example: ")[2]


def unwrapped(text):
    return "".join(text.split())


def imported(done):
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in modules
    return modules


def test_the_top_level_help_describes_each_command_and_gives_its_example(cli):
    done = cli("--help", env=LISTING_IMPORTS)
    assert done.returncode == 0
    lines = [line.strip() for line in done.stdout.splitlines()]
    for name, command in COMMANDS.items():
        assert example(name) in lines
        assert unwrapped(name + command.help.splitlines()[0]) in unwrapped(done.stdout)
    assert not imported(done) & SLOW_TO_IMPORT


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_a_commands_help_is_whole_and_imports_little(cli, name):
    done = cli(name, "--help", env=LISTING_IMPORTS)
    whole = CliRunner().invoke(build_app(), [name, "--help"], prog_name="gemmpick")
    assert done.returncode == 0
    assert unwrapped(done.stdout) == unwrapped(whole.stdout)
    assert f"  Example: {example(name)}" in done.stdout.splitlines()
    assert not imported(done) & SLOW_TO_IMPORT


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_an_example_uses_its_commands_options(name):
    program, command, *arguments = shlex.split(example(name))
    options = {flag for parameter in COMMANDS[name].params for flag in parameter.opts}
    assert (program, command) == ("gemmpick", name)
    assert {word for word in arguments if word.startswith("--")} <= options


def test_no_command_gives_the_help(cli):
    done = cli()
    assert done.stdout + done.stderr == cli("--help").stdout


def test_an_unknown_command_is_named(cli):
    done = cli("pik", "1")
    assert done.returncode == 2
    assert "No such command 'pik'" in done.stderr
