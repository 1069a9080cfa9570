"""The fitted attributes that tell how a fit went, and an ensemble's warnings."""

from typing import Any

import numpy as np

from sktabembed._fitting.candidates.runners import FITTED, OUT_OF_TIME, Queue
from sktabembed._fitting.core import Blend
from sktabembed._fitting.finishing.threshold import decided_ranks
from sktabembed._fitting.plan.plan import Plan
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import Scorer, out_of_fold_score
from sktabembed._fitting.shifts.later import forward_scorer
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ValueTransform
from sktabembed._warnings import warn


def check_scoring(plan: Plan, rows: Prepared) -> None:
    """A scorer that does not suit these rows should fail before an ensemble fits anything."""
    if isinstance(plan.runner, Queue) and rows.has_holdout:
        index = np.unique(np.concatenate([split.held for split in rows.splits]))
        shape = index.size, rows.target_transform.n_outputs
        Scorer(rows, plan.spec.scoring, index)(np.full(shape, 0.5))


def report_on(blend: Blend) -> dict[str, Any]:
    """Return the fitted attributes that the model does not hold, and set its leaderboard."""
    rows, spec, predicted, ranks = blend.rows, blend.plan.spec, blend.cross_fitted, None
    if rows.target_transform.link == "log":  # The model's totals have been balanced since.
        predicted = rows.target_transform.encode(blend.model.target_transform.decode(predicted))
    if spec.scoring is not None and spec.decision_threshold is not None and rows.has_holdout:
        ranks = decided_ranks(spec.decision_threshold, rows, predicted)
    score = out_of_fold_score(rows, spec.scoring, predicted, ranks)
    report = {"oof_prediction_": _by_raw_row(rows, predicted), "oof_score_": score}
    if not isinstance(runner := blend.plan.runner, Queue):
        return report | blend.run.report | weights_report(blend.model)
    _warn_of_missing_candidates(blend, runner)
    blend.model.leaderboard = _leaderboard(blend)
    if rows.has_holdout and np.isnan(score):
        raise ValueError(
            f"scoring={spec.scoring!r} cannot score the out-of-fold predictions, as a logarithm "
            "cannot take negative values. Choose another scorer, or scoring=None."
        )
    each = {name: one.out_of_fold for name, one in blend.run.fitted.items()}
    timeline, forecasts = rows.raw.timeline, blend.forecasts
    if forecasts and blend.model.backtest and timeline and timeline.is_declared:  # As the blend's.
        each = {name: np.full_like(one, np.nan) for name, one in each.items()}
        for name, one in each.items():
            one[forecasts.index] = forecasts.predictions.get(name, np.nan)
    return report | {"candidate_oof_": {name: _by_raw_row(rows, one) for name, one in each.items()}}


def weights_report(model: Model) -> dict[str, Any]:
    """Return the fitted attributes that tell how a model's members are weighted."""
    pairs = list(zip(model.weights, model.packs, strict=True))
    return {
        "member_weights_": np.concatenate([w * pack.member_weights for w, pack in pairs]),
        "neighbor_weight_": float(sum(w * p.neighbors.weight for w, p in pairs if p.neighbors)),
    }


def _leaderboard(blend: Blend) -> list[dict[str, Any]]:
    rows, model, forecasts, records = blend.rows, blend.model, blend.forecasts, []
    weights = dict(zip(model.predictors, model.weights.tolist(), strict=True))
    for attempt in blend.run.attempts:
        name, scoring = attempt.name, blend.plan.spec.scoring
        record: dict[str, Any] = {"name": name, "score": np.nan, "weight": weights.get(name, 0.0)}
        if attempt.fitted:
            record["score"] = out_of_fold_score(rows, scoring, attempt.fitted.out_of_fold)
        if model.later is not None and forecasts is not None:
            later = dict(zip(model.predictors, model.later.weights.tolist(), strict=True))
            record |= {"forward_score": np.nan, "forward_weight": later.get(name, 0.0)}
            if (forecast := forecasts.predictions.get(name)) is not None:
                record["forward_score"] = forward_scorer(blend, forecasts).or_nan(forecast)
        records.append(record | {"seconds": attempt.seconds, "status": attempt.status})
    return records


def _warn_of_missing_candidates(blend: Blend, runner: Queue) -> None:
    """Tell of each candidate that failed, and of each named one that the time limit kept out."""
    forecasts = blend.forecasts
    for one in blend.run.attempts:
        if one.status not in (FITTED, OUT_OF_TIME):
            warn(f"The ensemble goes on without {one.name!r}, which {one.status}")
        elif one.name in runner.named and one.status == OUT_OF_TIME:
            needs = f", and needs about {one.needs:.3g} s" if one.needs > one.seconds else ""
            warn(
                f"The ensemble goes on without {one.name!r}, which ran out of time{needs}. Raise "
                "time_limit, use fewer folds in cv, or make it quicker."
            )
        elif one.name in runner.named and forecasts and one.name not in forecasts.predictions:
            warn(
                f"The backtest has no result for {one.name!r}, so its weight is not tested on "
                "later rows. If there is a time_limit, raise it."
            )


def _by_raw_row(rows: Prepared, predicted: np.ndarray) -> np.ndarray | None:
    """Return the predictions in the order of ``X`` and the target's units, with NaN for none."""
    if rows.raw.stream is not None:  # A value for each of its rows might not fit in memory.
        return None
    data, transform = rows.raw.data, rows.target_transform
    whole = np.full((len(data.y), predicted.shape[1]), np.nan)
    if rows.raw.holdout is None:
        whole[rows.origins] = predicted
    if isinstance(transform, ValueTransform):
        return transform.with_offset(transform.decode(whole), data.offset)
    return transform.decode(whole)
