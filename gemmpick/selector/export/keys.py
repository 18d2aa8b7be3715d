"""What an export needs to know of problems that are keys."""

from gemmpick.core.key import Key
from gemmpick.core.steps import KEY, read_input
from gemmpick.selector.export.program import Program
from gemmpick.selector.file import SelectorFile


class KeyProblems:
    """The given numbers are each key's, with 0 for a word, and then the number of the kind.

    All kinds that were never timed share the number after the last.
    """

    template, source = "keys", KEY

    def __init__(self, file: SelectorFile) -> None:
        examples = dict(sorted(file.keys_by_kind().items()))
        self.keys, self.given, self.kinds = file.keys, (*file.keys, "kind"), tuple(examples)
        self.defaults = tuple(map(file.default_words().get, file.keys))
        # For each kind, each key's word, or None for a number.
        self.words = [
            tuple(x if isinstance(x, str) else None for x in key.values)
            for key in examples.values()
        ]

    def define_inputs(self, program: Program) -> list[int]:
        """Gives the slots of the problem's `identity`."""
        kind = f"shared[{len(self.keys)}]"
        for at, (name, column) in enumerate(
            zip(self.keys, zip(*self.words, strict=True), strict=True)
        ):
            program.inputs[KEY, name] = f"shared[{at}]"
            for word in set(column) - {None}:
                tests = (
                    f"({kind} == {number})" for number, own in enumerate(column) if own == word
                )
                program.inputs[KEY, name, word] = f"(0.0 + {' + '.join(tests)})"
        return list(range(len(self.given)))

    def identity(self, key: Key) -> tuple[float, ...]:
        """Numbers that are equal only for equal problems."""
        return *map(read_input, key.values), self.kinds.index(key.kind)
