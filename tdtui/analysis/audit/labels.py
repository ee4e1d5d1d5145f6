"""Which labels of a trace are one state or action, printed in different ways.

A *spelling* is the text of a cell. Normalizing it gives a *label*, and merges the spellings that
always mean the same, such as `3`, `3.0` and `np.int64(3)`.

For other differences the text alone cannot decide: `UP` and `up` are one action in one program,
and `a` and `A` are two states in another. So this module lists the possible *groupings* of the
labels, and the verdict chooses one.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from tdtui.csv_reader import strip_array_wrappers, strip_zero_fraction
from tdtui.text import unescape_label

# Each label's group, as the label that represents the group in reports.
Grouping = list[str]

_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_NUMERIC_SEQUENCE = re.compile(rf"[(\[](?:[\s,()\[\]]|(?>{_NUMBER.pattern})|True|False)*[)\]]")
_BRACKET_OR_ELEMENT = re.compile(r"[(\[]|[)\]]|[^\s,()\[\]]+")
_TOKEN = re.compile(
    r"""b?(?P<quote>['"])(?P<string>.*?)(?P=quote)"""
    r"|(?P<open>[\w.]*\(|\[)"  # a named tuple's class is part of its opening bracket
    r"|(?P<close>[)\]])"
    r"|\w+="  # a named tuple's field
    r"|(?P<scalar><[^<>]*>|[^\s,()\[\]]+)"
)
_CONTAINER_OR_STRING = re.compile(r"""(?:[\w.]*\(|\[).*[)\]]|b?(['"]).*\1""", re.DOTALL)
_FLOAT = re.compile(r"-?\d+\.\d*(?:e[-+]\d+)?|-?\d+e[-+]\d+")
_INTEGER = re.compile(r"-?\d+")
_EQUAL_INTEGERS = {"True": "1", "np.True_": "1", "False": "0", "np.False_": "0", "-0": "0"}
_ENUM_REPR = re.compile(r"<\w+\.(?P<member>\w+): (?P<value>[^<>]*)>")
_ENUM_STR = re.compile(r"\b[A-Z]\w*\.(?P<member>[A-Za-z]\w*)")


def normalize_spellings(spellings: list[str]) -> list[str]:
    """Return the label of each spelling: 3.0 and np.int64(3) give 3, and [0 1] gives (0, 1)."""
    # Among spellings of one width, such as the boards "X  " and " X ", a space is not padding.
    keep_spaces = len(set(map(len, spellings))) == 1
    return [_normalize_spelling(spelling, keep_spaces) for spelling in spellings]


def _normalize_spelling(spelling: str, keep_spaces: bool) -> str:
    if spelling.isalnum():
        return spelling
    text = strip_array_wrappers(spelling)
    if _NUMERIC_SEQUENCE.fullmatch(text):
        tokens = _BRACKET_OR_ELEMENT.findall(text.replace("[", "(").replace("]", ")"))
        return ", ".join(map(strip_zero_fraction, tokens)).replace("(, ", "(").replace(", )", ")")
    if keep_spaces and spelling.strip() == text and not _NUMBER.fullmatch(text):
        return spelling
    return strip_zero_fraction(text)


def list_groupings(labels: list[str]) -> list[Grouping]:
    """Return the distinct groupings of `labels`, the most likely first.

    The candidates ignore containers and quotes, then also enum classes, then also letter case.
    The last one keeps all `labels` apart.
    """
    unboxed = [_unbox_label(label) for label in labels]
    members = _resolve_enums(unboxed)
    caseless = _resolve_enums(unboxed, ignore_case=True)
    # Each of these merges all that a stricter one does, so its size identifies it.
    by_size: dict[int, Grouping] = {}
    for keys in (unboxed, members, caseless, labels):
        group_count = len(set(keys))
        if group_count not in by_size:
            by_size[group_count] = _name_groups(labels, keys)
    return list(by_size.values())


def find_merged_spellings(
    spellings: list[str], labels: list[str], grouping: Grouping
) -> tuple[str, str] | None:
    """Return two `spellings` with different `labels` that `grouping` merges, if there are any."""
    first_indices: dict[str, int] = {}
    for index, group in enumerate(grouping):
        first_index = first_indices.setdefault(group, index)
        if labels[first_index] != labels[index]:
            return spellings[first_index], spellings[index]
    return None


def match_labels(labels: list[str], names: Sequence[str]) -> list[int | None]:
    """Return the index in `names` of each of `labels`, or None where there is no such name.

    Containers and quotes are ignored, and so is letter case unless a name matches in that too.
    """
    labels = list(map(unescape_label, labels))
    keys = [_unbox_label(name) for name in normalize_spellings(list(map(unescape_label, names)))]
    indices = {key: index for index, key in enumerate(keys)}
    caseless_indices = {_fold_case(key): index for key, index in indices.items()}
    return [
        indices.get(key, caseless_indices.get(_fold_case(key))) for key in map(_unbox_label, labels)
    ]


def find_enum_and_integer(labels: list[str]) -> tuple[str, str] | None:
    """Return an enum member and an integer among `labels`, which may be that member's value."""
    member = next(filter(_ENUM_STR.fullmatch, labels), None)
    integer = next(filter(_INTEGER.fullmatch, labels), None)
    return (member, integer) if member and integer else None


def _unbox_label(label: str) -> str:
    """Return `label` without quotes, container types, or brackets around a single element."""
    if not _CONTAINER_OR_STRING.fullmatch(label):
        return _EQUAL_INTEGERS.get(label, label)
    stack: list[list[str]] = [[]]
    for token in _TOKEN.finditer(label):
        if token["open"]:
            stack.append([])
        elif token["close"]:
            if len(stack) == 1:
                return label
            elements = stack.pop()
            stack[-1].append(elements[0] if len(elements) == 1 else f"({', '.join(elements)})")
        elif token["quote"]:
            stack[-1].append(token["string"])
        elif token["scalar"]:
            stack[-1].append(_normalize_scalar(token["scalar"]))
    is_one_value = len(stack) == 1 and len(stack[0]) == 1
    return stack[0][0] if is_one_value else label


def _normalize_scalar(text: str) -> str:
    if _FLOAT.fullmatch(text):
        text = repr(float(text)).removesuffix(".0")
    return _EQUAL_INTEGERS.get(text, text)


def _resolve_enums(labels: list[str], *, ignore_case: bool = False) -> list[str]:
    """Replace each enum member by its value if some label shows that, or else by its name."""
    normalize_case = _fold_case if ignore_case else str
    values = {
        normalize_case(match["member"]): _unbox_label(match["value"])
        for label in labels
        if "<" in label
        for match in _ENUM_REPR.finditer(label)
    }

    def resolve_name(name: str) -> str:
        return values.get(normalize_case(name), name)

    def resolve_label(label: str) -> str:
        if "." not in label:
            return resolve_name(label)
        label = _ENUM_REPR.sub(lambda match: _unbox_label(match["value"]), label)
        return _ENUM_STR.sub(lambda match: resolve_name(match["member"]), label)

    return [normalize_case(resolve_label(label)) for label in labels]


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _name_groups(labels: list[str], keys: list[str]) -> Grouping:
    """Name each group of `labels` with equal `keys` by its integer, or by its shortest label."""
    groups = defaultdict(list)
    for label, key in zip(labels, keys, strict=True):
        groups[key].append(label)
    names = {
        key: key if _INTEGER.fullmatch(key) else min(group, key=len)
        for key, group in groups.items()
    }
    return [names[key] for key in keys]
