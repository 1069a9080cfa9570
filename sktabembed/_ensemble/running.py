"""Fit the candidates of an ensemble through joblib, while there is time."""

import math
from collections.abc import Callable, Iterator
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


def run_candidates(
    candidates: list[Candidate],
    job_for: Callable[[Candidate], Job],
    deadline: Deadline,
    *,
    device: Any,
    n_jobs: int | None,
) -> Iterator[Attempt]:
    """Yield the attempts as they end. The first candidate is fitted however late it is."""
    longest = 0.0
    allowance = min(1, MAX_SHARE * effective_n_jobs(n_jobs)) * deadline.seconds_left

    def calls() -> Iterator[Any]:
        for position, candidate in enumerate(candidates):
            needed = max(MIN_SECONDS, MIN_SHARE * longest) if position else -math.inf
            if deadline.seconds_left < needed:
                return
            most = allowance if position + 1 < len(candidates) else math.inf
            job = replace(job_for(candidate), is_optional=position > 0)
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
        longest = max(longest, attempt.seconds)
        yield attempt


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
    except OutOfTime:
        return Attempt(candidate.name, OUT_OF_TIME, now() - started)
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
