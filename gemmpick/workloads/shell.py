"""Finding a program's commands in scripts, logs and web pages, without running anything."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gemmpick.workloads.record import Skipped

_PROGRAM = re.compile(
    r"""(ckProfiler|(?:cu|hy)tlass_profiler|(?:hipblaslt|rocblas)-bench)(?:\.exe)?["']?(?=\s)"""
)
# A quote that opens a value belongs to the command; any other closes the string round it.
# "\ #" is what remains of a commented-out continuation when newlines are lost.
_ARGUMENTS = re.compile(
    r"""(?:[^#|;&<>"'`]++|(?<=\\ )#|(?<==)(["'])[^"']{0,999}+\1|(?<=\s)(["'])[^"'\s]{1,999}+\2)*+"""
)
_COMMENT = re.compile(r"(?<![^\s|>])#")  # not the end of a root prompt
_UNQUOTED = str.maketrans("", "", "\"'\\()#")


class ShellCommand(NamedTuple):
    program: str
    arguments: str
    commented: bool

    @property
    def words(self) -> list[str]:
        return self.arguments.translate(_UNQUOTED).split()


def commands(line: str) -> Iterator[ShellCommand]:
    """Each ends at the next program, `#`, `|`, `;`, `&`, a redirection or a closing quote."""
    previous_end = 0
    program = _PROGRAM.search(line)
    while program:
        following = _PROGRAM.search(line, program.end())
        stop = following.start() if following else len(line)
        found = _ARGUMENTS.match(line, program.end(), stop)
        assert found  # the pattern matches the empty string
        arguments = found[0]
        if line.startswith(">", found.end()) and arguments[-2:] in (" 1", " 2"):
            arguments = arguments[:-2]  # the 2 of 2>&1
        elif following and found.end() == stop and not arguments[-1:].isspace():
            arguments = arguments.rpartition(" ")[0]  # the next program's folder
        yield ShellCommand(program[1], arguments, is_commented(line, previous_end, program.start()))
        previous_end, program = found.end(), following


def is_commented(line: str, start: int, end: int) -> bool:
    return bool(_COMMENT.search(line, start, end))


def refuse_hidden_arguments(loose_words: list[str]) -> None:
    """For a command that lacks a size: `$ARGS` may hold it, so the default cannot be trusted."""
    for word in loose_words:
        if word.startswith("$") and word != "$":
            raise Skipped("an argument is a variable", word)
