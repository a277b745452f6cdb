"""The limits and mutations of SM-NAS's backbone strings."""

from netwright.core.codes import Code
from netwright.core.decisions import Choose

BASES = (48, 56, 64, 72)
_MOST_BLOCKS = 35
_EDITS, _REACH = 3, 2


def is_valid(code: Code) -> bool:
    """Four stages have 5 to 35 blocks and three doublings. Fewer stages have as many fewer doublings."""
    stages = code.stages
    return (
        code.base in BASES
        and all(stages)
        and len(stages) < sum(map(len, stages)) <= _MOST_BLOCKS
        and code.layout.count("2") == len(stages) - 1
    )


def mutate_string(code: Code, choose: Choose) -> Code:
    """Three edits of the layout, and half the time a neighbouring base. An invalid or unchanged result is redrawn."""
    place = BASES.index(code.base)
    neighbours = [base for i, base in enumerate(BASES) if abs(i - place) == 1]
    while True:
        symbols = list(code.layout)
        for _ in range(_EDITS):
            _edit(symbols, choose)
        base = choose("base", neighbours) if choose("change base", (True, False)) else code.base
        child = Code(code.block, base, "".join(symbols))
        if child != code and is_valid(child):
            return child


def _edit(symbols: list[str], choose: Choose) -> None:
    ones, marks = ([i for i, symbol in enumerate(symbols) if symbol in kind] for kind in ("1", "2-"))
    edit = choose("edit", ["insert", *["delete"] * bool(ones), *["swap"] * bool(marks)])
    if edit == "insert":
        symbols.insert(choose("insert at", range(len(symbols) + 1)), "1")
    elif edit == "delete":
        del symbols[choose("delete at", ones)]
    else:
        i = choose("swap", marks)
        j = choose("swap with", [j for j in range(len(symbols)) if 0 < abs(j - i) <= _REACH])
        symbols[i], symbols[j] = symbols[j], symbols[i]
