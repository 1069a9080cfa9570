"""An ensemble's ``fit``: prepare the rows, fit the candidates on the same folds, and blend."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sktabembed._clock import Deadline, now
from sktabembed._data.reading import FitData
from sktabembed._data.sources import open_source
from sktabembed._data.splits import MIN_ROWS, Split
from sktabembed._ensemble.candidates import Candidate, Job, with_features
from sktabembed._ensemble.enough import has_enough
from sktabembed._ensemble.networks import Networks
from sktabembed._ensemble.portfolio import PORTFOLIOS, choose_candidates
from sktabembed._ensemble.running import FITTED, OUT_OF_TIME, Attempt, Lineup, run_candidates
from sktabembed._fitting.backtest import run_backtest
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.finish import FitResult, finish
from sktabembed._fitting.finishing.later import forward_scorer
from sktabembed._fitting.finishing.scores import Scorer
from sktabembed._fitting.fitted import Fitted, Forecasts
from sktabembed._fitting.new_groups import prepare_for_new_groups, training_deadline
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._model.model import Model
from sktabembed._storage.models import read_predictor
from sktabembed._warnings import each_warning_once, warn

N_FOLDS, N_BACKTEST_FOLDS = 8, 2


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
    rows = replace(rows, splits=_distinct(rows.splits))
    score = _out_of_fold_scorer(rows, config.scoring)
    lineup = _lineup(estimators, *choose_candidates(estimators, config, rows))
    n_wanted = len(lineup.named) + len(lineup.usual)
    lineup = replace(lineup, is_complete=partial(has_enough, rows, n_wanted))
    run = partial(_fit_candidates, device=device, n_jobs=n_jobs)
    train = partial(run, lineup=Lineup(_lightened(lineup.named), _lightened(lineup.usual)))
    forecasts = run_backtest(config, rows, seeds, N_BACKTEST_FOLDS, lambda *job: train(*job)[1])
    training = replace(config, deadline=training_deadline(config, rows))
    factors = {} if forecasts is None else forecasts.schedule_factors
    attempts, fitted = run(training, rows, seeds, lineup, factors, score)
    _check_attempts(attempts)
    _warn_of_late_ones(lineup, attempts, forecasts)
    result = finish(config, rows, fitted, forecasts)
    result.model.leaderboard = _leaderboard(config, rows, result.model, attempts, score, forecasts)
    prepare_for_new_groups(config, rows, result.model, seeds)
    blended = result.out_of_fold
    if rows.has_holdout and np.isnan(score(blended)):
        raise ValueError(
            f"scoring={config.scoring!r} cannot score the out-of-fold predictions, as a logarithm "
            "cannot take negative values. Choose another scorer, or scoring=None."
        )
    report: dict[str, Any] = {
        "oof_prediction_": _by_given_row(rows, blended),
        "oof_score_": score(blended),
    }
    coded = _candidates_out_of_fold(rows, result.model, fitted, forecasts)
    report["candidate_oof_"] = {name: _by_given_row(rows, own) for name, own in coded.items()}
    return replace(result, report=report)


def _lineup(estimators: list[Any], wanted: list[Candidate], spare: list[Candidate]) -> Lineup:
    names = {item if isinstance(item, str) else item[0] for item in estimators}
    names -= {item for item in estimators if isinstance(item, str) and item in PORTFOLIOS}
    named = [candidate for candidate in wanted if candidate.name in names]
    return Lineup(named, [candidate for candidate in wanted if candidate.name not in names], spare)


def _fit_candidates(
    config: FitConfig,
    rows: Prepared,
    seeds: Seeds,
    lineup: Lineup,
    schedule_factors: Mapping[str, float | None] = {},
    score: Callable[[Any], float] | None = None,
    *,
    device: Any,
    n_jobs: int | None,
) -> tuple[list[Attempt], dict[str, Fitted]]:
    """Return an attempt for each candidate that was wanted or tried, and the fitted ones."""
    rows_for = cache(partial(with_features, config, rows, seed=seeds.network))

    def job_for(candidate: Candidate) -> Job:
        # Seed by name, so that a candidate does not depend on which others there are.
        seed = seeds.network + zlib.crc32(candidate.name.encode())
        factor = schedule_factors.get(candidate.name, 1 if schedule_factors else None)
        # No scorer: on a small fold, it would pick a network's epoch more noisily than the loss.
        own = replace(config, verbose=0, scoring=None, schedule_factor=factor)
        return Job(own, rows_for(candidate.features), seed)

    wanted = [*lineup.usual, *lineup.named]
    candidates = {candidate.name: candidate for candidate in (*wanted, *lineup.spare)}
    running = run_candidates(lineup, job_for, config.deadline, device=device, n_jobs=n_jobs)
    if config.verbose and score is not None:
        running = _reported(running, score, len(candidates), config.deadline)
    found = {c.name: Attempt(c.name, OUT_OF_TIME) for c in wanted} | {a.name: a for a in running}
    attempts, fitted = [found[name] for name in candidates if name in found], {}
    for one in attempts:
        if one.state is not None and one.out_of_fold is not None:
            encoder = rows_for(candidates[one.name].features).encoder
            predictor = read_predictor(one.state, encoder, rows.target_transform, config.device)
            fitted[one.name] = Fitted(predictor, one.out_of_fold, one.splits, one.schedule_factor)
    return attempts, fitted


def _lightened(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Give the networks one member for each of the backtest's folds."""
    return [replace(c, n_members=1) if isinstance(c, Networks) else c for c in candidates]


def _leaderboard(
    config: FitConfig,
    rows: Prepared,
    model: Model,
    attempts: list[Attempt],
    score: Callable[[Any], float],
    forecasts: Forecasts | None,
) -> list[dict[str, Any]]:
    weights = dict(zip(model.predictors, model.weights.tolist(), strict=True))
    records: list[dict[str, Any]] = [
        {"name": one.name, "score": score(one.out_of_fold), "weight": weights.get(one.name, 0.0)}
        for one in attempts
    ]
    if model.later is not None and forecasts is not None:
        weights = dict(zip(model.predictors, model.later.weights.tolist(), strict=True))
        forward = forward_scorer(config, rows, forecasts)
        for record in records:
            coded = forecasts.predictions.get(record["name"])
            record["forward_score"] = np.nan if coded is None else forward.or_nan(coded)
            record["forward_weight"] = weights.get(record["name"], 0.0)
    pairs = zip(records, attempts, strict=True)
    return [record | {"seconds": one.seconds, "status": one.status} for record, one in pairs]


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
    if index.size:  # A scorer that does not suit these rows should fail before anything is fitted.
        Scorer(rows, scoring, index)(np.full((index.size, rows.target_transform.n_outputs), 0.5))

    def score(coded: np.ndarray | None) -> float:
        if coded is None or not (known := np.flatnonzero(np.isfinite(coded[:, 0]))).size:
            return np.nan
        return Scorer(rows, scoring, known).or_nan(coded[known])

    return score


def _check_attempts(attempts: list[Attempt]) -> None:
    """Warn about the attempts that failed, and raise if they all did."""
    fitted = [attempt for attempt in attempts if attempt.status == FITTED]
    if not fitted:
        reasons = "; ".join(f"{attempt.name!r}: {attempt.status}" for attempt in attempts[:5])
        raise ValueError(
            f"None of the estimators could be fitted ({reasons}). Fix that, or add 'auto' to them."
        )
    for attempt in attempts:
        if attempt.status not in (FITTED, OUT_OF_TIME):
            warn(f"The ensemble goes on without {attempt.name!r}, which {attempt.status}")


def _warn_of_late_ones(
    lineup: Lineup, attempts: list[Attempt], forecasts: Forecasts | None
) -> None:
    """Tell of each candidate that the user named, if the time limit kept it out."""
    named = {candidate.name for candidate in lineup.named}
    for one in (attempt for attempt in attempts if attempt.name in named):
        if one.status == OUT_OF_TIME:
            needs = f", and needs about {one.needs:.3g} s" if one.needs > one.seconds else ""
            warn(
                f"The ensemble goes on without {one.name!r}, which ran out of time{needs}. Raise "
                "time_limit, use fewer folds in cv, or make it quicker."
            )
        elif one.status == FITTED and forecasts and one.name not in forecasts.predictions:
            warn(
                f"The backtest has no result for {one.name!r}, so its weight is not tested on "
                "later rows. If there is a time_limit, raise it."
            )


def _candidates_out_of_fold(
    rows: Prepared, model: Model, fitted: dict[str, Fitted], forecasts: Forecasts | None
) -> dict[str, np.ndarray]:
    """Return the candidates' coded predictions, for the rows that the blend has them for."""
    coded = {name: one.out_of_fold for name, one in fitted.items()}
    timeline = rows.given.timeline
    if forecasts and model.backtest and timeline and timeline.is_declared:
        coded = {name: np.full_like(own, np.nan) for name, own in coded.items()}
        for name, own in coded.items():
            own[forecasts.index] = forecasts.predictions.get(name, np.nan)
    return coded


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
    seen = set()
    for attempt in attempts:
        seen.add(attempt.name)
        n_done = len(seen)
        left = min((now() - started) * (n_candidates / n_done - 1), deadline.seconds_left)
        result = attempt.status
        if result == FITTED:
            result = f"score {score(attempt.out_of_fold):.5g} in {attempt.seconds:.0f} s"
        print(
            f"{n_done}/{n_candidates} {attempt.name}: {result}; about {max(left, 0):.0f} s left",
            flush=True,
        )
        yield attempt
