"""From a front of finished models to a run's folders, front.json and report.

Models are staged in the checkpoint, one commit to the store decides, and only then do they appear. So a run that is
killed at any moment has either its old front or its new one.
"""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from netwright.core.architecture import Architecture
from netwright.core.errors import NetwrightError
from netwright.core.files import write_bytes
from netwright.core.folders import unused
from netwright.core.images import fitted_size
from netwright.core.pareto import Point
from netwright.data import pictures
from netwright.data.dataset import Sample
from netwright.data.provenance import PROVENANCE, Provenance
from netwright.data.statistics import Statistics
from netwright.engine.delivery import Delivery, Offer
from netwright.engine.kit import Kit
from netwright.engine.lab import Finished
from netwright.engine.procedure import Means
from netwright.report.page import write_report
from netwright.runs.evidence import Evidence, Example, recommend
from netwright.runs.folder import MODELS, STAGED, Entry, Front, unveil
from netwright.runs.specimens import as_text
from netwright.runs.store import INT8
from netwright.runtime.card import CARD, GRAPH, WEIGHTS, Card, LargeImages, Matching, Resize, Thresholds
from netwright.spaces.base import Space
from netwright.spaces.sizing import Sizer, frame


@dataclass(frozen=True)
class Publisher:
    kit: Kit
    space: Space
    means: Means
    provenance: Provenance
    pictures: bool

    def deliver(self, seconds_each: float) -> None:
        """After an interruption, the models are provisional: no trial ends, and resuming goes on training them."""
        ledger = self.means.ledger
        store, position = ledger.store, ledger.position
        if ledger.stop.is_set() and not self.means.workshop.trainer.steps:
            return
        position.stage, position.finalists = "export", [each.number for each in ledger.live]
        ledger.save()
        shutil.rmtree(store.folder / STAGED, ignore_errors=True)
        earlier = self._earlier()
        with ledger.together():
            delivery = Delivery(self.space, self.means, seconds_each, earlier)
            delivery.run()
            front, position.finished = delivery.front, not ledger.stop.is_set()
            staged = {each: self._stage(each) for each in front}
            if position.finished:
                self._record(delivery.offers + earlier, {each: entry for each, (entry, _) in staged.items()})
                store.set_facts(order=self.means.advisor.order, flips=asdict(self.means.workshop.flips))
            else:
                ledger.take_back()
            if front:
                self._announce(dict(staged.values()))
            position.finished &= bool(front)
        if front:
            delivery.attempts.clear()
            unveil(store)
            write_report(store.folder)
        elif not ledger.stop.is_set():
            ledger.require_live()
            raise NetwrightError("No model could be delivered.")

    def _earlier(self) -> list[Offer]:
        """The models of a finished front stay in the running, if they were timed on this machine."""
        ledger = self.means.ledger
        front = ledger.store.value("last front", Front)
        return [
            Offer(ledger.numbered[evidence.trial], Point(entry.latency_ms, evidence.merit), entry)
            for entry in (front.models if front else ())
            if (evidence := Evidence.of(ledger.store, entry.name))
            and (ledger.store.folder / entry.path / CARD).exists()
        ]

    def _record(self, offers: list[Offer], front: dict[Offer, Entry]) -> None:
        ledger, delivered = self.means.ledger, {each.candidate for each in front}
        for offer in {each.candidate: each for each in reversed(offers) if each.candidate not in delivered}.values():
            reason = "an exported model is as fast and as accurate, or far more accurate"
            ledger.record(offer.candidate, "pruned", reason, final_score=offer.point.score)
        for offer, entry in front.items():
            ledger.record(offer.candidate, "delivered", f"on the front as {entry.name}", final_score=offer.point.score)

    def _announce(self, models: dict[Entry, Evidence]) -> None:
        ledger, clock = self.means.ledger, self.means.clock
        name, reason = recommend({each.name: models[each] for each in models}, len(self.means.lab.validation))
        front = Front(
            task=self.kit.dataset.task,
            metric=self.kit.metric,
            recommended=name,
            reason=reason,
            finished=ledger.position.finished,
            models=tuple(models),
            budget_seconds=clock.budget,
            seconds=clock.breakdown(),
        )
        facts = {Evidence.fact(entry.name): evidence for entry, evidence in models.items()}
        ledger.store.set_facts(front=front, **facts, **{"last front": front} if front.finished else {})

    def _stage(self, offer: Offer) -> tuple[Entry, Evidence]:
        ledger, model, architecture = self.means.ledger, offer.model, offer.candidate.architecture
        if isinstance(model, Entry):
            evidence = Evidence.of(ledger.store, model.name)
            assert evidence
            return model, evidence
        name = f"{architecture.backbone.family}-{max(architecture.size)}-t{offer.candidate.number}"
        name += f"-{INT8}" * offer.candidate.quantised + "-early" * (not ledger.position.finished)
        name = unused(ledger.store.folder / MODELS / name).name
        home, card = ledger.store.folder / STAGED / name, self._card(architecture, model)
        home.mkdir(parents=True)
        write_bytes(home / GRAPH, model.graph)
        write_bytes(home / WEIGHTS, model.weights)
        card.write(home / CARD)
        self.provenance.write(home / PROVENANCE)
        entry = Entry(
            name=name,
            path=Path(MODELS, name),
            score=card.score,
            latency_ms=model.latency_ms,
            params=model.params,
            macs=model.macs,
            summary=offer.candidate.summary,
            precision=model.precision,
            predicted=card.latency.predicted,
        )
        return entry, self._evidence(offer.candidate.number, model)

    def _card(self, architecture: Architecture, model: Finished) -> Card:
        dataset, thresholds = self.kit.dataset, model.assessment.thresholds
        named = dataset.task != "embed"  # an embedder has no use for the names of those whom it was trained on
        latency = self.means.ledger.position.machine.replace(ms=model.latency_ms, precision=model.precision)
        if architecture.tiling:
            latency = latency.replace(covers="one whole image, from its tiles' uint8 pixels to joined outputs")
        return Card(
            task=dataset.task,
            architecture=architecture,
            classes=dataset.classes if named else (),
            class_ids=dataset.class_ids if named else (),
            void=dataset.void,
            input_size=architecture.size,
            resize=Resize(
                rule="centre-crop" if architecture.transform else "stretch" if architecture.whole else "letterbox",
                pixel_range=dataset.pixel_range,
            ),
            thresholds=thresholds if isinstance(thresholds, Thresholds) else None,
            matching=thresholds if isinstance(thresholds, Matching) else None,
            large_images=_large_images(architecture, self.kit.statistics),
            metric=self.kit.metric,
            score=self.means.workshop.task.reported(model.assessment.merit),
            validation_images=len(self.means.lab.validation),
            latency=latency,
            params=model.params,
            macs=model.macs,
        )

    def _evidence(self, trial: int, model: Finished) -> Evidence:
        dataset, (merit, _, resamples, classes, cases) = self.kit.dataset, model.assessment

        def drawn(sample: Sample, shown: pictures.Shown) -> str:
            return as_text(pictures.picture(Image.fromarray(self.means.lab.cache.get([sample])[0]), sample, shown))

        low, high = sorted(map(self.means.workshop.task.reported, np.quantile(resamples, [0.025, 0.975]).tolist()))
        examples = (
            Example(
                worst=worst,
                file=sample.path.name.encode(errors="replace").decode(),
                remark=remark,
                truth=drawn(sample, pictures.truth(sample, dataset.classes, dataset.task)),
                found=drawn(beside or sample, found),
            )
            for worst, sample, found, remark, beside in (cases if self.pictures else ())
        )
        return Evidence(
            trial=trial,
            merit=merit,
            resamples=tuple(resamples.tolist()),
            interval=(low, high),
            classes=classes if self.pictures or dataset.task != "embed" else {},
            examples=tuple(examples),
        )


def _large_images(architecture: Architecture, statistics: Statistics) -> LargeImages | None:
    if architecture.tiling or architecture.whole:
        return None
    side = max(fitted_size(frame(statistics.image_side, statistics.aspect), architecture.size))
    return LargeImages(
        least_side=2 * statistics.largest_side,
        tiling=Sizer(statistics, tiled=True).tiling(side, architecture.size),
        object_sides=(0.7 * statistics.small * side, 1.4 * statistics.large * side),
    )
