"""What must be put right when a run is taken up again: its latencies on other hardware, and a budget that has grown."""

from netwright.core.architecture import Architecture
from netwright.engine.evaluator import Evaluator
from netwright.engine.failures import CandidateError
from netwright.engine.trial_log import TrialLog


def take_up(log: TrialLog, evaluator: Evaluator, reference: Architecture) -> None:
    state, machine = log.state, evaluator.target.machine
    with log.transaction():
        log.report(f"resuming, with {len(log.tried)} trial(s) so far")
        if state.finished:
            _reopen(log)
        ms = evaluator.measure_latency(reference)
        if machine == state.machine.replace(ms=0):
            # This keeps new timings on the earlier scale. The meter times one tile.
            evaluator.meter.usual_ms = state.machine.ms / evaluator.tiles(reference)
        else:
            log.report(f"timing the candidates again on {machine.hardware}, with {machine.threads} thread(s)")
            _time_again(log, evaluator, ms / state.machine.ms)
            state.machine = machine.replace(ms=ms)


def _reopen(log: TrialLog) -> None:
    """The schedule keeps its start and gets a later end, so the finalists go on from part of the way along it."""
    state = log.state
    failed = {trial.id for trial in log.store.trials() if trial.state == "failed"}
    state.finished, state.final, state.rounds = False, False, None
    for number in state.finalists:
        if number not in failed:
            log.record(log.numbered[number], "started", "revived by more budget")


def _time_again(log: TrialLog, evaluator: Evaluator, ratio: float) -> None:
    """Those that have ended are only scaled. The models of an earlier front are out of the running."""
    log.state.slowdown *= ratio
    log.state.final = False  # which holds the finalists to the limit again
    for candidate in log.numbered.values():
        candidate.latency_ms *= ratio
        try:
            if candidate in log.active:
                candidate.latency_ms = evaluator.measure_latency(candidate.architecture)
        except CandidateError as error:
            log.record(candidate, "failed", str(error))
        log.store.set_standing(candidate.number, candidate.latency_ms, candidate.score)
    for trial in log.store.trials():
        if trial.state == "delivered" and log.numbered[trial.id] not in log.active:
            log.record(log.numbered[trial.id], "pruned", "its file was timed on other hardware")
    log.store.set_facts(**{"last front": None})
