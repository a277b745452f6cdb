"""What must be put right when a run is taken up again: its latencies on other hardware, and a budget that has grown."""

from collections.abc import Sequence

from netwright.core.architecture import Architecture
from netwright.engine.procedure import Means
from netwright.engine.workshop import CandidateError
from netwright.runtime.card import Latency

Seeds = Sequence[tuple[Architecture, float]]


def yardstick(seeds: Seeds) -> tuple[Architecture, float]:
    return next(seed for seed in seeds if seed[1])


def take_up(means: Means, machine: Latency, seeds: Seeds) -> None:
    ledger, position = means.ledger, means.ledger.position
    with ledger.together():
        ledger.say(f"resuming, with {len(ledger.tried)} trial(s) so far")
        if position.finished:
            _reopen(means)
        ms = means.lab.time(yardstick(seeds)[0])
        if machine == position.machine.replace(ms=0):
            # This keeps new timings on the earlier scale. The stopwatch times one tile.
            means.lab.stopwatch.usual_ms = position.machine.ms / means.lab.tiles(yardstick(seeds)[0])
        else:
            ledger.say(f"timing the candidates again on {machine.hardware}, with {machine.threads} thread(s)")
            _time_again(means, ms / position.machine.ms)
            position.machine = machine.replace(ms=ms)


def _reopen(means: Means) -> None:
    """The schedule keeps its start and gets a later end, so the finalists go on from part of the way along it."""
    ledger, position = means.ledger, means.ledger.position
    failed = {trial.id for trial in ledger.store.trials() if trial.state == "failed"}
    position.finished, position.final, position.rounds = False, False, None
    for number in position.finalists:
        if number not in failed:
            ledger.record(ledger.numbered[number], "started", "revived by more budget")


def _time_again(means: Means, ratio: float) -> None:
    """Those that have ended are only scaled. The models of an earlier front are out of the running."""
    ledger = means.ledger
    ledger.position.slowdown *= ratio
    ledger.position.final = False  # which holds the finalists to the limit again
    for candidate in ledger.numbered.values():
        candidate.latency_ms *= ratio
        try:
            if candidate in ledger.live:
                candidate.latency_ms = means.lab.time(candidate.architecture)
        except CandidateError as error:
            ledger.record(candidate, "failed", str(error))
        ledger.store.set_standing(candidate.number, candidate.latency_ms, candidate.score)
    for trial in ledger.store.trials():
        if trial.state == "delivered" and ledger.numbered[trial.id] not in ledger.live:
            ledger.record(ledger.numbered[trial.id], "pruned", "its file was timed on other hardware")
    ledger.store.set_facts(**{"last front": None})
