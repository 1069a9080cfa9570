"""One ``fit`` of an ensemble: read, split and prepare once; fit the candidates; blend them."""

import math
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._data.checks import warn_of_copies
from sktabembed._data.reading import FitData, read_fit_data
from sktabembed._data.splits import MIN_ROWS, Split, split_members
from sktabembed._fitting.blending import HeldRows
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.folds import Candidate, Job
from sktabembed._fitting.intervals import fit_intervals
from sktabembed._fitting.portfolio import choose_candidates
from sktabembed._fitting.preparation import Prepared, prepare
from sktabembed._fitting.running import FITTED, OUT_OF_TIME, Outcome, run_candidates
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._model.blend import Blend
from sktabembed._sources.opening import open_source
from sktabembed._storage.blends import read_blend, read_member, write_blend
from sktabembed._warnings import each_warning_once, warn

N_FOLDS = 8
# This share of a time limit is left for blending.
RESERVE = 0.04


@dataclass(frozen=True)
class EnsembleResult:
    blend: Blend
    report: dict[str, Any]
    """The fitted attributes that the blend does not hold."""
    table: Table


@each_warning_once()
def fit_ensemble(
    config: FitConfig, estimators: list[Any], device: Any, n_jobs: int | None, **arguments: Any
) -> EnsembleResult:
    """Fit on the ``arguments`` of ``fit``. Each worker resolves ``device`` for itself."""
    limit, verbose = config.time_limit, config.verbose
    end = time.time() + (limit or math.inf)
    deadline = None if limit is None else end - RESERVE * limit
    if open_source(arguments["X"]) is not None and not isinstance(arguments["X"], np.ndarray):
        raise TypeError(
            "An ensemble needs X in memory. Load it, or a sample of it; or fit a "
            "TanhEmbedMLPRegressor or TanhEmbedMLPClassifier, which read it in chunks."
        )
    seeds, scoring = Seeds(draw_entropy(config.random_state)), config.scoring
    # On a small fold, a score would pick a network's epoch by luck more than the loss does.
    config = replace(config, verbose=0, scoring=None)
    given = read_fit_data(config.task, config.cv, seeds.sample, in_memory=True, **arguments)
    splits = _split(config, given, seeds)
    rows = prepare(config, given, splits, seeds.splits)
    if rows.has_random_holdouts:
        warn_of_copies(given.data, rows.encoder.columns)
    held = HeldRows(rows, scoring, end)

    @cache
    def rows_for(uses_derived: bool) -> Prepared:
        if uses_derived or not rows.encoder.is_derived.any():
            return rows
        return prepare(replace(config, derived_features=()), given, splits, seeds.splits)

    def job_for(candidate: Candidate) -> Job:
        # By name, so that a candidate is the same whichever others there are.
        seed = seeds.network + zlib.crc32(candidate.name.encode())
        return Job(config, rows_for(candidate.uses_derived), seed, None)

    wanted, spare = choose_candidates(estimators, rows, has_limit=limit is not None)
    candidates = wanted + spare
    running = run_candidates(candidates, job_for, deadline, device=device, n_jobs=n_jobs)
    if verbose:
        running = _reported(running, held, len(candidates), deadline)
    found = {outcome.name: outcome for outcome in running}
    outcomes = [
        found.get(candidate.name, Outcome(candidate.name, OUT_OF_TIME))
        for position, candidate in enumerate(candidates)
        if position < len(wanted) or candidate.name in found
    ]
    fitted = _survivors(outcomes)
    weights, blended = held.blend([outcome.out_of_fold for outcome in fitted])
    shares = {outcome.name: float(w) for outcome, w in zip(fitted, weights, strict=True) if w > 0}
    members = {
        c.name: read_member(state, rows_for(c.uses_derived).encoder, config.device)
        for c in candidates
        if c.name in shares and (state := found[c.name].state)
    }
    leaderboard = [
        {
            "name": outcome.name,
            "score": held.score(outcome.out_of_fold),
            "weight": shares.get(outcome.name, 0.0),
            "seconds": outcome.seconds,
            "status": outcome.status,
        }
        for outcome in outcomes
    ]
    blend = Blend(
        rows.encoder,
        rows.target_transform,
        members,
        np.array(list(shares.values())),
        given.data.target_names,
        leaderboard,
        fit_intervals(rows, rows.target_transform, blended),
    )
    report = {
        "oof_prediction_": _by_given_row(rows, blended),
        "oof_score_": held.score(blended),
        "column_roles_": {column.name: column.role for column in rows.encoder.columns},
    }
    # Rebuilt from its stored state, so that it predicts the same before and after pickling.
    return EnsembleResult(read_blend(write_blend(blend), config.device), report, given.data.table)


def _split(config: FitConfig, given: FitData, seeds: Seeds) -> list[Split]:
    """Return the folds. A blend needs every row held out once, so ``"auto"`` is all of eight."""
    cv = config.cv if given.holdout is None else None
    if isinstance(cv, str):
        cv = N_FOLDS if np.count_nonzero(given.data.weights) >= MIN_ROWS else None
    splits = split_members(
        cv,
        given.data,
        seeds.splits,
        groups=given.groups,
        stratify=config.task.has_classes and given.data.y.ndim == 1,
        n_members=None,
        default_members=1,
    )
    return list({(s.train.tobytes(), s.held.tobytes()): s for s in splits}.values())


def _survivors(outcomes: list[Outcome]) -> list[Outcome]:
    """Return those that were fitted, and warn of those that failed."""
    fitted = [outcome for outcome in outcomes if outcome.status == FITTED]
    if not fitted:
        reasons = "; ".join(f"{outcome.name!r}: {outcome.status}" for outcome in outcomes[:5])
        raise ValueError(
            f"None of the estimators could be fitted ({reasons}). Mend that, or add 'auto' to them."
        )
    for outcome in outcomes:
        if outcome.status not in (FITTED, OUT_OF_TIME):
            warn(f"The ensemble goes on without {outcome.name!r}, which {outcome.status}")
    return fitted


def _by_given_row(rows: Prepared, pooled: np.ndarray) -> np.ndarray:
    """Return the predictions in the order of ``X`` and the target's units, with NaN for none."""
    whole = np.full((len(rows.given.data.y), pooled.shape[1]), np.nan)
    if rows.given.holdout is None:
        whole[rows.origins] = pooled
    return rows.target_transform.decode(whole)


def _reported(
    outcomes: Iterator[Outcome], held: HeldRows, n_candidates: int, deadline: float | None
) -> Iterator[Outcome]:
    """Print a line for each. The time left is by the pace so far, unless the limit is nearer."""
    started = time.time()
    print(f"Fitting up to {n_candidates} candidates.", flush=True)
    for n_done, outcome in enumerate(outcomes, 1):
        now, result = time.time(), outcome.status
        left = min((now - started) * (n_candidates / n_done - 1), (deadline or math.inf) - now)
        if result == FITTED:
            result = f"score {held.score(outcome.out_of_fold):.5g} in {outcome.seconds:.0f} s"
        print(
            f"{n_done}/{n_candidates} {outcome.name}: {result}; about {max(left, 0):.0f} s left",
            flush=True,
        )
        yield outcome
