"""The option `--tokens`."""

from gemmpick.core.errors import InputError


def token_counts(option: str) -> list[int]:
    """`--tokens 1,16,512`."""
    words = option.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 20 for word in words):
        raise InputError(f"--tokens takes whole numbers such as 1,16,512, not {option!r}")
    if any(word[0] == "0" and len(word) > 1 for word in words):
        raise InputError(f"--tokens takes no thousands separators: {option!r}")
    return list(map(int, words))
