"""What the text of a CSV cell means."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# How spreadsheets, R, pandas, databases and UCI write a missing value, in lower case.
NULL_WORDS = ("", "#n/a", "n/a", "na", "<na>", "null", "none", "\\n", "?")
_MINUS = "−"  # As typeset tables and some locales write it.
_TRUTH_WORDS = ("true", "false")
_NUMBER = r"[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)"
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_FAILED_VALUE = re.compile(r"#\S*[!?]|-")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}([., '’\xa0\u202f]\d{3})+([.,]\d+)?")


def is_number(cell: str) -> bool:
    """With either decimal mark, or with thousands grouped: anything but a name."""
    cell = cell.replace(_MINUS, "-")
    return bool(re.fullmatch(_NUMBER, cell.lower().replace(",", ".")) or _GROUPED.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Could be a name or a title: neither a value nor what stands in for one."""
    is_value = is_number(cell) or cell.lower() in NULL_WORDS + _TRUTH_WORDS
    return not is_value and not _FAILED_VALUE.fullmatch(cell)


def shows_decimal_comma(cell: str) -> bool:
    """1,5 does. 1,500 does not, since it may be fifteen hundred."""
    cell = cell.replace(_MINUS, "-")
    return "," in cell and bool(_COMMA_NUMBER.fullmatch(cell)) and not _THOUSANDS.fullmatch(cell)


def trimmed(cells: list[str]) -> pa.Array:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def parse(cells: pa.Array, decimal_comma: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The float64 values of trimmed cells, and masks of the null and the bad ones, which are 0."""
    if decimal_comma:
        # Beside decimal commas a point groups thousands, or is a slip: never read it as either.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    try:
        values = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        pass
    else:
        return values, np.zeros(len(values), bool), np.zeros(len(values), bool)
    words = pc.ascii_lower(pc.replace_substring(cells, _MINUS, "-"))
    is_numeric = pc.match_substring_regex(words, f"^{_NUMBER}$")
    others = pc.if_else(pc.equal(words, "true"), "1", "0")
    values = pc.if_else(is_numeric, words, others).cast(pa.float64()).to_numpy()
    is_null = pc.is_in(words, pa.array(NULL_WORDS))
    is_known = pc.or_(pc.or_(is_numeric, is_null), pc.is_in(words, pa.array(_TRUTH_WORDS)))
    return values, np.asarray(is_null), ~np.asarray(is_known)


def why_not_a_number(cell: str, decimal_comma: bool) -> str:
    """The end of a sentence about a bad cell, and its remedy."""
    if len(cell.split()) > 1 and all(map(is_number, cell.split())):
        return (
            "which is several numbers, or one with a thousands separator. Pass "
            'separator="whitespace", or save the file with no grouping.'
        )
    if decimal_comma and is_number(cell):
        return "in a file with decimal commas. Write every number with one decimal mark, ungrouped."
    if is_number(cell):
        return (
            "which may have a decimal comma or a thousands separator. Save the file with decimal "
            "points and no grouping."
        )
    if len(re.findall(_NUMBER, cell)) > 1 and not re.search("[a-df-z]", cell, re.IGNORECASE):
        return "which may be several numbers. Say what parts them with separator=."
    return "which is not a number. Correct it, or leave the column out with features=."
