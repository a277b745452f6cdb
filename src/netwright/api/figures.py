"""The results of `evaluate` and `tune`."""

from typing import Any

from netwright.core.errors import optional


class Figures(dict[str, Any]):
    """A dictionary whose `class_` tables make a data frame."""

    def class_table(self) -> dict[str, dict[str, Any]]:
        return {key.removeprefix("class_"): value for key, value in self.items() if key.startswith("class_")}

    def to_pandas(self) -> Any:
        return optional("pandas", "notebook").DataFrame(self.class_table())
