"""training.json in a model's folder: how its data was read, and which images it was trained on."""

from collections.abc import Mapping
from typing import Any, Self

from netwright.core.files import Value
from netwright.data.dataset import Sample
from netwright.data.fingerprint import DIGEST, Fingerprint
from netwright.data.known import Conventions

PROVENANCE = "training.json"


class Provenance(Value):
    conventions: Conventions
    digests: str  # the start of each training image's SHA-256, one after another

    @classmethod
    def of(cls, options: Mapping[str, Any], fingerprint: Fingerprint, earlier: Self | None = None) -> Self:
        """`earlier` is that of a model that was fine-tuned."""
        digests = {digest for _, digest, _ in fingerprint.splits["train"]} | (earlier.trained if earlier else set())
        given = {name: options.get(name) for name in Conventions.model_fields.keys() & options.keys()}
        conventions = Conventions(**given, own_class_names=bool(options.get("class_names")))
        return cls(conventions=conventions, digests="".join(sorted(digests)))

    @property
    def trained(self) -> set[str]:
        return {self.digests[i : i + DIGEST] for i in range(0, len(self.digests), DIGEST)}

    def among(self, samples: list[Sample]) -> set[Sample]:
        """Those that were trained on."""
        trained = self.trained
        return {sample for sample in samples if sample.digest[:DIGEST] in trained}
