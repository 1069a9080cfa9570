"""An ensemble's ``fit``: prepare the rows, fit the candidates on the same folds, and blend."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sktabembed._clock import Deadline, now
from sktabembed._data.reading import FitData
from sktabembed._data.sources.opening import open_source
from sktabembed._data.splits import MIN_ROWS, Split
from sktabembed._ensemble.candidates import Candidate, Job
from sktabembed._ensemble.portfolio import choose_candidates
from sktabembed._ensemble.running import FITTED, OUT_OF_TIME, Attempt, run_candidates
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.finish import FitResult, finish
from sktabembed._fitting.finishing.scores import Scorer
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._storage.models import read_predictor
from sktabembed._warnings import each_warning_once, warn

N_FOLDS = 8
# This share of a time limit is left for blending.
RESERVE = 0.04


@each_warning_once()
def fit_ensemble(
    config: FitConfig, estimators: list[Any], device: Any, n_jobs: int | None, **arguments: Any
) -> FitResult:
    """Fit on the ``arguments`` of ``fit``. Each worker resolves ``device`` for itself."""
    if open_source(arguments["X"]) is not None and not isinstance(arguments["X"], np.ndarray):
        raise TypeError(
            "An ensemble needs X in memory. Load it, or a sample of it; or fit a "
            "TanhEmbedMLPRegressor or TanhEmbedMLPClassifier, which read it in chunks."
        )
    seeds = Seeds(draw_entropy(config.random_state))
    config, rows = open_fit(config, seeds, arguments | {"in_memory": True}, _size_up)
    folds = _distinct(rows.splits)
    rows, score = replace(rows, splits=folds), _out_of_fold_scorer(rows, config.scoring)

    @cache
    def rows_for(uses_derived: bool) -> Prepared:
        if uses_derived or not rows.encoder.is_derived.any():
            return rows
        return prepare(
            replace(config, derived_features=()), rows.given, rows.given_splits, seeds.splits
        )

    def job_for(candidate: Candidate) -> Job:
        # Seed by name, so that a candidate does not depend on which others there are.
        seed = seeds.network + zlib.crc32(candidate.name.encode())
        # No scorer: on a small fold, it would pick a network's epoch more noisily than the loss.
        return Job(replace(config, verbose=0, scoring=None), rows_for(candidate.uses_derived), seed)

    wanted, spare = choose_candidates(estimators, rows, has_limit=config.deadline.is_set)
    candidates = {candidate.name: candidate for candidate in wanted + spare}
    deadline = Deadline(config.deadline.end - RESERVE * (config.time_limit or 0))
    running = run_candidates(wanted + spare, job_for, deadline, device=device, n_jobs=n_jobs)
    if config.verbose:
        running = _reported(running, score, len(candidates), deadline)
    found = {c.name: Attempt(c.name, OUT_OF_TIME) for c in wanted} | {a.name: a for a in running}
    attempts, fitted = [found[name] for name in candidates if name in found], {}
    for attempt in _survivors(attempts):
        assert attempt.state is not None
        assert attempt.out_of_fold is not None
        encoder = rows_for(candidates[attempt.name].uses_derived).encoder
        predictor = read_predictor(attempt.state, encoder, rows.target_transform, config.device)
        fitted[attempt.name] = Fitted(predictor, attempt.out_of_fold, attempt.splits)
    result = finish(config, rows, fitted)
    shares = dict(zip(result.model.predictors, result.model.weights.tolist(), strict=True))
    result.model.leaderboard = [
        {
            "name": attempt.name,
            "score": score(attempt.out_of_fold),
            "weight": shares.get(attempt.name, 0.0),
            "seconds": attempt.seconds,
            "status": attempt.status,
        }
        for attempt in attempts
    ]
    blended = result.out_of_fold
    if rows.has_holdout and np.isnan(score(blended)):
        raise ValueError(
            f"scoring={config.scoring!r} cannot score the out-of-fold predictions, as a logarithm "
            "cannot take negative values. Choose another scorer, or scoring=None."
        )
    report = {"oof_prediction_": _by_given_row(rows, blended), "oof_score_": score(blended)}
    return replace(result, report=report)


def _size_up(config: FitConfig, given: FitData) -> FitConfig:
    """Resolve ``cv="auto"`` to eight folds, since blending needs every row held out once."""
    if not isinstance(config.cv, str):
        return config
    return replace(config, cv=N_FOLDS if given.n_rows >= MIN_ROWS else None)


def _distinct(splits: list[Split]) -> list[Split]:
    return list({(s.train.tobytes(), s.held.tobytes()): s for s in splits}.values())


def _out_of_fold_scorer(rows: Prepared, scoring: Any) -> Callable[[np.ndarray | None], float]:
    """Return a function that scores out-of-fold predictions, and gives NaN where there are none."""
    index = np.unique(np.concatenate([split.held for split in rows.splits]))
    scorer = Scorer(rows, scoring, index)
    if index.size:  # A scorer that does not suit these rows should fail before anything is fitted.
        scorer(np.full((index.size, rows.target_transform.n_outputs), 0.5))
    return lambda coded: np.nan if coded is None or not index.size else scorer.or_nan(coded[index])


def _survivors(attempts: list[Attempt]) -> list[Attempt]:
    """Return the attempts that were fitted, and warn about those that failed."""
    fitted = [attempt for attempt in attempts if attempt.status == FITTED]
    if not fitted:
        reasons = "; ".join(f"{attempt.name!r}: {attempt.status}" for attempt in attempts[:5])
        raise ValueError(
            f"None of the estimators could be fitted ({reasons}). Fix that, or add 'auto' to them."
        )
    for attempt in attempts:
        if attempt.status not in (FITTED, OUT_OF_TIME):
            warn(f"The ensemble goes on without {attempt.name!r}, which {attempt.status}")
    return fitted


def _by_given_row(rows: Prepared, coded: Any) -> np.ndarray:
    """Return the predictions in the order of ``X`` and the target's units, with NaN for none."""
    whole = np.full((len(rows.given.data.y), coded.shape[1]), np.nan)
    if rows.given.holdout is None:
        whole[rows.origins] = coded
    return rows.target_transform.decode(whole)


def _reported(
    attempts: Iterator[Attempt],
    score: Callable[[Any], float],
    n_candidates: int,
    deadline: Deadline,
) -> Iterator[Attempt]:
    """Pass the attempts on, printing each one's score and an estimate of the time left."""
    started = now()
    print(f"Fitting up to {n_candidates} candidates.", flush=True)
    for n_done, attempt in enumerate(attempts, 1):
        left = min((now() - started) * (n_candidates / n_done - 1), deadline.seconds_left)
        result = attempt.status
        if result == FITTED:
            result = f"score {score(attempt.out_of_fold):.5g} in {attempt.seconds:.0f} s"
        print(
            f"{n_done}/{n_candidates} {attempt.name}: {result}; about {max(left, 0):.0f} s left",
            flush=True,
        )
        yield attempt
