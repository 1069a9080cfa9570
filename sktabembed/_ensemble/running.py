"""Fit the candidates of an ensemble through joblib, while there is time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from sktabembed._clock import Deadline, now
from sktabembed._data.splits import Split
from sktabembed._ensemble.candidates import Candidate, Job, OutOfTime
from sktabembed._model.devices import choose_device
from sktabembed._storage.models import write_predictor

# One candidate may take this share of a worker's time, if others are waiting.
MAX_SHARE = 0.45
# The candidates that the user names split this share of the time, if a portfolio runs as well.
NAMED_SHARE = 0.5
# A candidate starts only if the time left is at least MIN_SECONDS, and MIN_SHARE of the slowest
# candidate's time so far, since some of its work cannot be cut short.
MIN_SHARE, MIN_SECONDS = 0.2, 0.3

FITTED, OUT_OF_TIME = "fitted", "out of time"


@dataclass(frozen=True)
class Attempt:
    name: str
    status: str
    """``FITTED``, ``OUT_OF_TIME``, or what went wrong."""
    seconds: float = 0.0
    state: dict[str, Any] | None = None
    """The predictor as plain data, which can leave a worker and its GPU."""
    out_of_fold: np.ndarray | None = None
    splits: list[Split] = field(default_factory=list)
    schedule_factor: float | None = None
    needs: float = 0.0
    """If it ran out of time, about how many seconds all its folds would take."""


@dataclass(frozen=True)
class Lineup:
    named: Sequence[Candidate]
    """Those that the user asked for one by one. Each is sure of a share of the time."""
    usual: Sequence[Candidate]
    spare: Sequence[Candidate] = ()
    """Those that run only if a time limit leaves room."""
    is_complete: Callable[[list[Attempt]], bool] = lambda _: False
    """Given the attempts so far, whether more spare ones would not help."""


def run_candidates(
    lineup: Lineup,
    job_for: Callable[[Candidate], Job],
    deadline: Deadline,
    *,
    device: Any,
    n_jobs: int | None,
) -> Iterator[Attempt]:
    """Yield the attempts as they end. One candidate is fitted however late it is."""
    latest: dict[str, Attempt] = {}

    def calls() -> Iterator[Any]:
        for candidate, needed, most in _turns(lineup, latest, deadline, effective_n_jobs(n_jobs)):
            if deadline.seconds_left >= needed:
                job = replace(job_for(candidate), is_optional=needed > -math.inf)
                yield delayed(_run)(candidate, job, device, deadline, needed, most)

    # Without max_nbytes, workers would get read-only arrays, which torch does not take.
    parallel = Parallel(
        n_jobs,
        return_as="generator_unordered"
        if get_active_backend()[0].supports_return_generator
        else "list",
        pre_dispatch="n_jobs",
        batch_size=1,
        max_nbytes=None,
    )
    for attempt in parallel(calls()):
        latest[attempt.name] = attempt
        yield attempt
    late = [latest.get(c.name, Attempt(c.name, OUT_OF_TIME)) for c in lineup.named]
    late = [attempt for attempt in late if attempt.status == OUT_OF_TIME]
    if late and not any(attempt.status == FITTED for attempt in latest.values()):
        name = min(late, key=lambda attempt: attempt.needs).name
        quickest = next(candidate for candidate in lineup.named if candidate.name == name)
        job = replace(job_for(quickest), is_optional=False)
        yield _run(quickest, job, device, deadline, -math.inf, math.inf)


def _turns(
    lineup: Lineup, latest: dict[str, Attempt], deadline: Deadline, n_workers: int
) -> Iterator[tuple[Candidate, float, float]]:
    """Yield each candidate, the seconds that must be left for it, and the most it may take.

    ``latest`` fills with the attempts meanwhile. A candidate that needs ``-inf`` may not give up.
    """
    named, usual, total = lineup.named, lineup.usual, deadline.seconds_left
    ours = [*usual, *lineup.spare]
    allowance = min(1, MAX_SHARE * n_workers) * total
    share = min(1, n_workers * (NAMED_SHARE if usual else 1) / max(len(named), 1)) * total

    def turn(candidate: Candidate) -> tuple[Candidate, float, float]:
        names = {own.name for own in ours}
        longest = max((a.seconds for a in list(latest.values()) if a.name in names), default=0)
        most = math.inf if candidate is ours[-1] else allowance
        return candidate, max(MIN_SECONDS, MIN_SHARE * longest), most

    # One of ours goes first, since a fold of a user's estimator cannot be cut short.
    if usual:
        yield usual[0], -math.inf, turn(usual[0])[2]
    is_alone = len(named) == 1 and not usual
    yield from ((candidate, -math.inf if is_alone else 0, share) for candidate in named)
    yield from map(turn, usual[1:])
    # One that its share was too short for comes before the spare ones, if the time left will do.
    for candidate in named:
        if (attempt := latest.get(candidate.name)) and attempt.status == OUT_OF_TIME:
            yield candidate, attempt.needs, math.inf
    for candidate in lineup.spare:
        if lineup.is_complete(list(latest.values())):
            return
        yield turn(candidate)


def _run(
    candidate: Candidate, job: Job, device: Any, deadline: Deadline, needed: float, most: float
) -> Attempt:
    """Fit a candidate for up to ``most`` seconds, unless fewer than ``needed`` are left."""
    started = now()
    if deadline.seconds_left < needed:
        return Attempt(candidate.name, OUT_OF_TIME)
    own = Deadline(min(deadline.end, started + most))
    try:
        config = replace(job.config, device=choose_device(device), deadline=own)
        fitted = candidate.fit(replace(job, config=config))
        held = np.concatenate([split.held for split in job.rows.splits])
        if not np.isfinite(fitted.out_of_fold[held]).all():
            raise ValueError("some of its predictions are not finite")
    except OutOfTime as error:
        spent = now() - started
        return Attempt(candidate.name, OUT_OF_TIME, spent, needs=spent + error.seconds)
    except Exception as error:  # A user's estimator may raise anything.
        status = f"failed with {type(error).__name__}: {error}"
        return Attempt(candidate.name, status, now() - started)
    state = write_predictor(fitted.predictor)
    return Attempt(
        candidate.name,
        FITTED,
        now() - started,
        state,
        fitted.out_of_fold,
        fitted.splits,
        fitted.schedule_factor,
    )
