"""report.html: one page that needs no network and no script."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import jinja2

from netwright.core.files import write_text
from netwright.runs.folder import METRIC_NAMES, REPORT, open_run
from netwright.runs.store import Store
from netwright.runtime.card import CARD, Card

_MOST_NOTES = 200


@dataclass(frozen=True)
class Axis:
    """Maps values to a stretch of the chart, and knows its ticks."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        low, high, value = (math.log(each) if self.log else each for each in (self.low, self.high, value))
        return round(self.start + (value - low) / (high - low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        logs = (digit * 10.0**power for power in range(-3, 6) for digit in (1, 2, 3, 5, 7))
        step = next(
            each
            for each in (digit * 10.0**power for power in range(-2, 9) for digit in (1, 2, 5))
            if self.high - self.low < 12 * each
        )
        steps = (i * step for i in range(max(0, math.ceil(self.low / step)), math.floor(self.high / step) + 1))
        return [tick for tick in (logs if self.log else steps) if self.low <= tick <= self.high]


def write_report(folder: Path) -> None:
    run, store = open_run(folder), Store(folder)
    facts, trials = store.facts(), store.trials()
    others = [
        (trial, latency, score)
        for trial in trials
        if trial.state != "delivered"
        and (latency := trial.latest("latency_ms"))
        and (score := trial.latest("final_score") or trial.latest("proxy_score")) is not None
    ]
    latencies = [model.latency_ms for model in run.models] + [latency for _, latency, _ in others]
    scores = [model.score for model in run.models] + [score for *_, score in others]
    margin = 0.03 * max(1, *scores)
    limit = facts["max_latency_ms"]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("netwright.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("page.html").render(
        run=run,
        metric=METRIC_NAMES[run.metric],
        facts=facts,
        trials=trials,
        others=others,
        card=Card.read(run.recommended.path / CARD),
        x=Axis(min(latencies) / 1.2, max(*latencies, limit or 0) * 1.2, 50, 690, log=True),
        y=Axis(min(scores) - margin, max(scores) + margin, 300, 10),
        note_counts=Counter(note["kind"] for note in facts["notes"]),
        most_notes=_MOST_NOTES,
    )
    write_text(folder / REPORT, page)
