"""The two ways to fit a plan's candidates: together in one loop, or one by one in a queue."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from sktabembed._clock import Deadline, now
from sktabembed._fitting.candidates.networks import Networks, fit_packs
from sktabembed._fitting.context import Candidate, FitContext, Fitted, OutOfTime
from sktabembed._fitting.preparation import with_features
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import MAX_VALUES, blend_weights, out_of_fold_score, truth_by_output
from sktabembed._model.devices import choose_device
from sktabembed._storage.models import read_predictor, write_predictor
from sktabembed._training.observers import PROGRESS

# One candidate may take this share of a worker's time, if others are waiting.
MAX_SHARE = 0.45
# The candidates that the user names split this share of the time, if a portfolio runs as well.
NAMED_SHARE = 0.5
# A candidate starts only if the time left is at least MIN_SECONDS, and MIN_SHARE of the slowest
# candidate's time so far, since some of its work cannot be cut short.
MIN_SHARE, MIN_SECONDS = 0.2, 0.3
# The latest N_JUDGED spare candidates must together cut the blend's loss by MIN_GAIN, and
# by what chance gives on this many rows.
N_JUDGED, MIN_GAIN, CHANCE_ROWS = 3, 0.001, 5

FITTED, OUT_OF_TIME = "fitted", "out of time"


class NothingFitted(ValueError):
    """Raised when every candidate has failed."""


@dataclass(frozen=True)
class Attempt:
    name: str
    status: str
    """``FITTED``, ``OUT_OF_TIME``, or what went wrong."""
    seconds: float = 0.0
    fitted: Fitted | None = None
    """Its predictor is plain state, which can leave a worker and its GPU."""
    needs: float = 0.0
    """If it ran out of time, about how many seconds all its folds would take."""


@dataclass(frozen=True)
class Run:
    fitted: dict[str, Fitted]
    attempts: list[Attempt] = field(default_factory=list)
    """From a queue, one for each candidate that was wanted or tried."""
    report: dict[str, Any] = field(default_factory=dict)
    """From one loop, the fitted attributes that tell how training went."""


@dataclass(frozen=True)
class Together:
    """Trains packs in one loop, so they share their features, batches, epochs and loss."""

    def __call__(self, candidates: Sequence[Candidate], rows: Prepared, context: FitContext) -> Run:
        fitted, report = fit_packs(cast(Sequence[Networks], candidates), rows, context)
        return Run({c.name: one for c, one in zip(candidates, fitted, strict=True)}, report=report)


@dataclass(frozen=True)
class Queue:
    """Fits candidates of any kind through joblib, each on every split, while there is time."""

    named: frozenset[str]
    """Those that the user asked for one by one. Each is sure of a share of the time."""
    spare: frozenset[str]
    """Those that run only while they help, and a time limit leaves time for them."""
    n_jobs: int | None
    device: Any
    """The user's parameter, which each worker resolves for itself."""
    scoring: Any
    """What ``verbose`` shows."""

    def __call__(self, candidates: Sequence[Candidate], rows: Prepared, context: FitContext) -> Run:
        rows_for = cache(partial(with_features, rows, context=context))
        progress, ended = PROGRESS.get() if context.verbose else None, {}
        if progress:
            progress.update("Candidates", 0, len(candidates))
        for latest in self._attempts(candidates, rows_for, context):
            ended[latest.name] = latest
            if progress:
                note = f"{latest.name}: {self._outcome(latest, rows)}"
                progress.update("Candidates", len(ended), len(candidates), note)
                if progress.prints:
                    progress.tqdm.write(note)
        wanted = (c.name for c in candidates if c.name not in self.spare)
        found = {name: Attempt(name, OUT_OF_TIME) for name in wanted} | ended
        ordered = sorted(candidates, key=lambda c: (c.name in self.spare, c.name in self.named))
        attempts, fitted = [found[c.name] for c in ordered if c.name in found], {}
        for candidate in ordered:
            if (attempt := found.get(candidate.name)) and (one := attempt.fitted):
                state, encoder = cast(Any, one.predictor), rows_for(candidate.features).encoder
                predictor = read_predictor(state, encoder, rows.target_transform, context.device)
                fitted[candidate.name] = replace(one, predictor=predictor)
        if not fitted:
            reasons = "; ".join(f"{attempt.name!r}: {attempt.status}" for attempt in attempts[:5])
            raise NothingFitted(
                f"None of the estimators could be fitted ({reasons}). Fix that, or add 'auto' to "
                "them."
            )
        return Run(fitted, attempts)

    def _outcome(self, attempt: Attempt, rows: Prepared) -> str:
        if not attempt.fitted:
            return attempt.status
        score = out_of_fold_score(rows, self.scoring, attempt.fitted.out_of_fold)
        return f"score {score:.5g} in {attempt.seconds:.0f} s"

    def _attempts(
        self,
        candidates: Sequence[Candidate],
        rows_for: Callable[[str], Prepared],
        context: FitContext,
    ) -> Iterator[Attempt]:
        """Yield the attempts as they end. One candidate is fitted however late it is."""
        latest: dict[str, Attempt] = {}
        attempt_of = partial(
            _attempt, context.aside(context.seeds.network, context.deadline), self.device
        )
        calls = (
            delayed(attempt_of)(candidate, rows_for(candidate.features), needed, most)
            for candidate, needed, most in self._turns(
                candidates, latest, rows_for("screened"), context.deadline
            )
            if context.deadline.seconds_left >= needed
        )
        is_lazy = get_active_backend()[0].supports_return_generator
        # Without max_nbytes, workers would get read-only arrays, which torch does not take.
        parallel = Parallel(
            self.n_jobs,
            return_as="generator_unordered" if is_lazy else "list",
            pre_dispatch="n_jobs",
            batch_size=1,
            max_nbytes=None,
        )
        for attempt in parallel(calls):
            latest[attempt.name] = attempt
            yield attempt
        named = {c.name: c for c in candidates if c.name in self.named}
        late = [latest.get(name, Attempt(name, OUT_OF_TIME)) for name in named]
        late = [attempt for attempt in late if attempt.status == OUT_OF_TIME]
        if late and not any(attempt.fitted for attempt in latest.values()):
            quickest = named[min(late, key=lambda attempt: attempt.needs).name]
            yield attempt_of(quickest, rows_for(quickest.features), -math.inf, math.inf)

    def _turns(
        self,
        candidates: Sequence[Candidate],
        latest: dict[str, Attempt],
        rows: Prepared,
        deadline: Deadline,
    ) -> Iterator[tuple[Candidate, float, float]]:
        """Yield each candidate, the seconds that must be left for it, and the most it may take.

        ``latest`` fills with the attempts meanwhile. One that needs ``-inf`` may not give up.
        """
        named = [c for c in candidates if c.name in self.named]
        ours = [c for c in candidates if c.name not in self.named]
        usual = [c for c in ours if c.name not in self.spare]
        n_workers, total = effective_n_jobs(self.n_jobs), deadline.seconds_left
        allowance = min(1, MAX_SHARE * n_workers) * total
        share = min(1, n_workers * (NAMED_SHARE if usual else 1) / max(len(named), 1)) * total

        def turn(candidate: Candidate) -> tuple[Candidate, float, float]:
            times = [a.seconds for a in list(latest.values()) if a.name not in self.named]
            most = math.inf if candidate is ours[-1] else allowance
            return candidate, max(MIN_SECONDS, MIN_SHARE * max(times, default=0)), most

        # One of ours goes first, since a fold of a user's estimator cannot be cut short.
        if usual:
            yield usual[0], -math.inf, turn(usual[0])[2]
        is_alone = len(named) == 1 and not usual
        yield from ((candidate, -math.inf if is_alone else 0, share) for candidate in named)
        yield from map(turn, usual[1:])
        # One whose share was too short comes before the spare ones, if the time left will do.
        for candidate in named:
            if (attempt := latest.get(candidate.name)) and attempt.status == OUT_OF_TIME:
                yield candidate, attempt.needs, math.inf
        for candidate in ours[len(usual) :]:
            if _has_enough(rows, len(named) + len(usual), list(latest.values())):
                return
            yield turn(candidate)


def _attempt(
    context: FitContext,
    device: Any,
    candidate: Candidate,
    rows: Prepared,
    needed: float,
    most: float,
) -> Attempt:
    """Fit a candidate for up to ``most`` seconds, unless fewer than ``needed`` are left."""
    started = now()
    if context.deadline.seconds_left < needed:
        return Attempt(candidate.name, OUT_OF_TIME)
    # Seed by name, so that a candidate does not depend on which others there are.
    entropy = context.seeds.entropy + zlib.crc32(candidate.name.encode())
    context = context.aside(entropy, Deadline(min(context.deadline.end, started + most)))
    try:
        context = replace(context, device=choose_device(device), may_give_up=needed > -math.inf)
        fitted = candidate.fit(rows, context)
        held = np.concatenate([split.held for split in rows.splits])
        if not np.isfinite(fitted.out_of_fold[held]).all():
            raise ValueError("some of its predictions are not finite")
    except OutOfTime as error:
        spent = now() - started
        return Attempt(candidate.name, OUT_OF_TIME, spent, needs=spent + error.seconds)
    except Exception as error:  # A user's estimator may raise anything.
        status = f"failed with {type(error).__name__}: {error}"
        return Attempt(candidate.name, status, now() - started)
    state: Any = write_predictor(fitted.predictor)
    return Attempt(candidate.name, FITTED, now() - started, replace(fitted, predictor=state))


def _has_enough(rows: Prepared, n_wanted: int, attempts: list[Attempt]) -> bool:
    """Whether the spare candidates that ended last have added nothing."""
    predictions = [attempt.fitted.out_of_fold for attempt in attempts if attempt.fitted]
    if len(attempts) < n_wanted + N_JUDGED or len(predictions) <= N_JUDGED:
        return False
    index = np.flatnonzero(np.isfinite(predictions[0][:, 0]))
    index = index[:: 1 + index.size * predictions[0].shape[1] // MAX_VALUES]
    if not index.size:  # Without a holdout, no gain can be seen.
        return True
    stacked, truth = np.stack([one[index] for one in predictions]), truth_by_output(rows, index)
    blends = (
        np.tensordot(blend_weights(rows, part, index), part, 1)
        for part in (stacked[:-N_JUDGED], stacked)
    )
    losses = rows.task.objective.losses
    before, after = (rows.weights[index] @ losses(one, truth).sum(axis=1) for one in blends)
    return bool(before - after <= (MIN_GAIN + CHANCE_ROWS / index.size) * before)
