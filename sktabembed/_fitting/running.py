"""Fit the candidates of an ensemble through joblib, while there is time."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from sktabembed._fitting.folds import Candidate, Job, OutOfTime
from sktabembed._model.devices import choose_device
from sktabembed._storage.blends import write_member

# One candidate may take this share of a worker's time, if others are waiting.
MAX_SHARE = 0.45
# None is begun with less time left than this share of the longest that one has taken, since each
# has costs that cannot be cut short; nor with less than these seconds.
MIN_SHARE, MIN_SECONDS = 0.2, 0.3

FITTED, OUT_OF_TIME = "fitted", "out of time"


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    """``FITTED``, ``OUT_OF_TIME``, or what went wrong."""
    seconds: float = 0.0
    state: dict[str, Any] | None = None
    """The member as plain data, which can leave a worker and its GPU."""
    out_of_fold: np.ndarray | None = None


def run_candidates(
    candidates: list[Candidate],
    job_for: Callable[[Candidate], Job],
    deadline: float | None,
    *,
    device: Any,
    n_jobs: int | None,
) -> Iterator[Outcome]:
    """Yield the outcomes as they come. The first candidate is fitted however late it is."""
    end, longest = math.inf if deadline is None else deadline, 0.0
    share = min(1, MAX_SHARE * effective_n_jobs(n_jobs))
    allowance = share * (end - time.time())

    def calls() -> Iterator[Any]:
        for position, candidate in enumerate(candidates):
            needed = max(MIN_SECONDS, MIN_SHARE * longest) if position else -math.inf
            if end - time.time() < needed:
                return
            most = allowance if position + 1 < len(candidates) else math.inf
            job = replace(job_for(candidate), is_optional=position > 0)
            yield delayed(_run)(candidate, job, device, end, needed, most)

    # Without max_nbytes, workers would get read-only arrays, which torch does not take.
    parallel = Parallel(
        n_jobs,
        return_as="generator_unordered",
        pre_dispatch="n_jobs",
        batch_size=1,
        max_nbytes=None,
    )
    for outcome in parallel(calls()):
        longest = max(longest, outcome.seconds)
        yield outcome


def _run(
    candidate: Candidate, job: Job, device: Any, end: float, needed: float, most: float
) -> Outcome:
    """Fit one candidate, if it has the ``needed`` seconds, for at ``most`` so many."""
    started = time.time()
    if end - started < needed:
        return Outcome(candidate.name, OUT_OF_TIME)
    deadline = None if math.isinf(end) else min(end, started + most)
    try:
        config = replace(job.config, device=choose_device(device))
        fitted = candidate.fit(replace(job, config=config, deadline=deadline))
        held = np.concatenate([split.held for split in job.rows.splits])
        if not np.isfinite(fitted.out_of_fold[held]).all():
            raise ValueError("some of its predictions are not finite")
    except OutOfTime:
        return Outcome(candidate.name, OUT_OF_TIME, time.time() - started)
    except Exception as error:  # A user's estimator may raise anything.
        status = f"failed with {type(error).__name__}: {error}"
        return Outcome(candidate.name, status, time.time() - started)
    state = write_member(fitted.member)
    return Outcome(candidate.name, FITTED, time.time() - started, state, fitted.out_of_fold)
