"""Numbers as spreadsheets save them. A refusal is a `ValueError` that says why."""

import re
from decimal import Decimal

_IGNORED_CHARACTERS = str.maketrans("", "", " \u00a0\u202f\u2009'\u2019_")
# East Asian keyboards' forms of ASCII. NFKC would also turn a superscript into a digit.
_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0xA0: 0x20}
_SPACED = re.compile(r"[+-]?\d{1,3}(?:[ \u00a0\u202f\u2009'\u2019_]\d{3})+(?:[.,]\d+)?")
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_NUMBER = re.compile(r"[+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,3})?")
_GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_FINITE = ("inf", "+inf", "-inf", "infinity", "nan")


def as_ascii(text: str) -> str:
    """With plain digits and spaces, where a keyboard or a paste has given other forms."""
    return text if text.isascii() else text.translate(_AS_ASCII)


def whole_number(text: str, delimiter: str) -> int:
    text = as_ascii(text)
    plain, mark = _python_spelling(text)
    if _may_be_grouped(text, mark):
        # "4,096" is whole only if grouped; "4,000" is whole either way.
        if (mark, delimiter) == (".", ",") or (delimiter != "," and text.endswith("000")):
            raise ValueError("which is ambiguous: write it with no thousands separator")
        return int(text.replace(mark, ""))
    if not _NUMBER.fullmatch(plain) or (value := Decimal(plain)) != int(value):
        raise ValueError("which is not a whole number")
    if "e" in plain.lower() and len(value.as_tuple().digits) <= value.adjusted():
        raise ValueError("which may have been rounded: save the column with all its digits")
    return int(value)


def real_number(text: str, delimiter: str) -> tuple[float, str]:
    """The value, and the decimal mark that was taken for it ("" if it has none)."""
    text = as_ascii(text)
    if text.lower() in _NOT_FINITE:
        return float(text), ""
    plain, mark = _python_spelling(text)
    if delimiter == "," == mark and _may_be_grouped(text, mark):
        return float(text.replace(",", "")), "."
    if not _NUMBER.fullmatch(plain):
        raise ValueError("which is not a number")
    return float(plain), mark


def may_be_either(text: str) -> bool:
    """Whether a number such as 1.024 may have a decimal mark or a thousands separator."""
    return bool(_GROUPED_OR_DECIMAL.fullmatch(as_ascii(text)))


def unambiguous(value: object) -> str:
    """A cell of a table whose columns have types, as text that is read back as the same value."""
    text = str(value)
    return text + "0" if not isinstance(value, str) and may_be_either(text) else text


def _may_be_grouped(text: str, mark: str) -> bool:
    return bool(mark) and text[-4:-3] == mark and bool(_GROUPED[mark].fullmatch(text))


def _python_spelling(text: str) -> tuple[str, str]:
    """`text` as Python spells it, and its decimal mark. A lone mark is taken as the decimal one."""
    if _SPACED.fullmatch(text):
        text = text.translate(_IGNORED_CHARACTERS)
    if text.count(",") + text.count(".") > 1:
        for separator, mark in (",", "."), (".", ","):
            if _GROUPED[separator].fullmatch(text):
                return text.replace(separator, "").replace(",", "."), mark
    return text.replace(",", "."), "," if "," in text else "." if "." in text else ""
