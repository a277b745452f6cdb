"""Each class's precision, recall and F1, from how often each was taken for each."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

NOTHING = "(background)"  # the answer for a missed object, and the truth for a false detection


def class_figures(pairs: Counter[tuple[str, str]], classes: Sequence[str]) -> dict[str, Any]:
    """`pairs` counts each truth and answer. `confusion` holds only the counts that are not zero."""
    actual, claimed = Counter[str](), Counter[str]()
    for (truth, answer), count in pairs.items():
        actual[truth] += count
        claimed[answer] += count
    names = [name for name in dict.fromkeys((*classes, *actual)) if name != NOTHING and (actual[name] or claimed[name])]
    confusion: dict[str, dict[str, int]] = {name: {} for name in (*names, NOTHING) if actual[name]}
    for (truth, answer), count in (+pairs).most_common():
        confusion[truth][answer] = count
    return {
        "class_support": {name: actual[name] for name in names if actual[name]},
        "class_recall": {name: pairs[name, name] / actual[name] for name in names if actual[name]},
        "class_precision": {name: pairs[name, name] / claimed[name] for name in names if claimed[name]},
        "class_f1": {name: 2 * pairs[name, name] / (actual[name] + claimed[name]) for name in names},
        "confusion": confusion,
    }
