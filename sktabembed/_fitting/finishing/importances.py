"""What a model needs of the training rows to explain itself: importances and its mean."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TypeVar

import numpy as np

from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend
from sktabembed._fitting.finishing.solo import solo_scores
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import truth_by_output
from sktabembed._model.explaining import RowMixer
from sktabembed._model.foreign import MixedRowsError
from sktabembed._model.importances import MAX_BLOCKS, Shuffles, loss_increases
from sktabembed._model.model import Model
from sktabembed._runtime import side_by_side
from sktabembed._targets.transforms import ValueTransform
from sktabembed._warnings import warn

# Each column is shuffled in this many pairs of rows: fewer where that would mix too many values.
MIN_PAIRS, MAX_PAIRS, MAX_VALUES = 128, 2000, 6_000_000
# More pairs than this for each row would only repeat them.
PAIRS_PER_ROW = 4
# The most rows that are averaged for the base of the explanations, and for a log link's totals.
MAX_BASE_ROWS, MAX_TOTAL_ROWS = 2000, 50_000
# They are predicted in pieces, which threads can share: at most this many, of at least this size.
MAX_PIECES, MIN_PIECE_ROWS = 16, 500

T = TypeVar("T")


def balance_totals(blend: Blend, context: FitContext) -> None:
    """Under a log link, rescale the model so that its training predictions sum to the targets.

    Dropout, early stopping and averaging each shift the level of ``exp(outputs)``.
    """
    rows, transform, data = blend.rows, blend.rows.target_transform, blend.rows.raw.data
    if not (isinstance(transform, ValueTransform) and transform.link == "log"):
        return
    origins = rows.origins[: rows.n_trained]
    exposure = data.sample_weights[origins]
    if data.offset is not None:
        exposure = exposure * np.exp(data.offset[origins])
    # The scale of a stream's target is its mean over all the rows.
    wanted = 1 if rows.raw.n_streamed else np.average(rows.target[: rows.n_trained], 0, exposure)
    predicted = _mean_prediction(blend.model, rows, exposure, MAX_TOTAL_ROWS)
    blend.model.target_transform = replace(transform, scale=transform.scale * wanted / predicted)


def add_importances(blend: Blend, context: FitContext) -> None:
    """Score each column alone and, if time is left, add importances and the mean prediction."""
    rows, model = blend.rows, blend.model
    model.solo_scores = solo_scores(rows)
    if context.deadline.seconds_left > 0:
        model.importances = _importances(blend)
        model.mean_prediction = _mean_prediction(model, rows, rows.weights, MAX_BASE_ROWS)


def _importances(blend: Blend) -> np.ndarray:
    """Return each column's rise in the loss.

    Each member shuffles rows that it held out or, without a holdout, rows that it trained on.
    """
    rng, rows, model = np.random.default_rng(0), blend.rows, blend.model
    n_blocks = min(len(rows.encoder.columns), MAX_BLOCKS)
    n_pairs = np.clip(MAX_VALUES // (2 * rows.encoded.n_features * n_blocks), MIN_PAIRS, MAX_PAIRS)
    n_pairs, trained = min(n_pairs, PAIRS_PER_ROW * len(rows.target)), np.arange(rows.n_trained)
    # How unusual each target is: the rarity of its class, or its squared distance from the mean.
    if rows.target_transform.link == "softmax":
        surprise = 1 / np.bincount(rows.target[:, 0])[rows.target[:, 0]]
    else:
        surprise = np.square(rows.target - rows.target.mean(0), dtype=np.float64).sum(1) + 1e-12

    def draw(index: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Draw unusual targets more often, with less weight, or a rare cause would be missed."""
        shares = rows.weights[index] / rows.weights[index].sum(dtype=np.float64)
        tilt = 0.5 + 0.5 * surprise[index] / (shares @ surprise[index])
        drawn = rng.choice(len(index), shape, p=shares * tilt / (shares @ tilt))
        return index[drawn], 1 / tilt[drawn]

    jobs = []
    for name, weight in compress(zip(model.predictors, model.weights, strict=True), model.weights):
        predictor, splits = model.predictors[name], blend.run.fitted[name].splits
        mixer = RowMixer(predictor)
        m, count = mixer.n_members, int(np.ceil(weight * n_pairs / mixer.n_members))
        pairs = [draw(split.held if split.held.size else split.train, (count,)) for split in splits]
        index, factors = map(np.stack, zip(*pairs, strict=True))
        donors, donor_factors = draw(trained, index.shape)
        folds = None if rows.raw.holdout else rows.folds.take(index, mode="clip")
        source = (rows.raw.holdout or rows.raw.data).table
        held = mixer.converter.of(
            source.take(rows.origins[index.ravel()]), None if folds is None else folds.ravel()
        )
        other = mixer.converter.of(rows.raw.data.table.take(rows.origins[donors.ravel()]))
        truth = truth_by_output(rows, index)
        weights = weight * predictor.member_weights[:, None] * factors * donor_factors / count
        sides = (part.reshape(m, count, part.shape[1]) for part in (held, other))
        shuffles = Shuffles(next(sides), next(sides), truth, weights, folds)
        jobs.append(partial(_rises, mixer, shuffles))
    return sum(_run_predictions(jobs, model), np.zeros(len(rows.encoder.columns)))


def _rises(mixer: RowMixer, shuffles: Shuffles) -> np.ndarray:
    try:
        return loss_increases(mixer, shuffles)
    except MixedRowsError as error:
        warn(f"The importances leave out an estimator. {error}")
        return np.zeros(len(mixer.model.encoder.columns))


def _mean_prediction(model: Model, rows: Prepared, weights: np.ndarray, limit: int) -> np.ndarray:
    """Return the weighted mean standardised prediction for up to ``limit`` training rows."""
    chosen = np.arange(rows.n_trained)
    counts: np.ndarray = weights[chosen].astype(np.float64)
    if rows.n_trained > limit:
        # Evenly spaced by the first target, which makes the sample's mean far more precise.
        order = np.argsort(rows.target[chosen, 0], kind="stable")
        places = (counts[order].cumsum() / counts.sum()).searchsorted(
            (np.arange(limit) + 0.5) / limit
        )
        chosen, counts = np.unique(order[places], return_counts=True)

    def predict(index: np.ndarray) -> np.ndarray:
        table = rows.raw.data.table.take(rows.origins[index])
        return model.predict_standardized(table, rows.encoded.take(index).as_float32())

    pieces = np.array_split(chosen, np.clip(len(chosen) // MIN_PIECE_ROWS, 1, MAX_PIECES))
    jobs = [partial(predict, index) for index in pieces]
    predicted = np.concatenate(_run_predictions(jobs, model))
    return np.asarray(np.average(predicted, 0, counts))


def _run_predictions(jobs: Sequence[Callable[[], T]], model: Model) -> list[T]:
    """Return the results of ``jobs`` that call the model's predictors.

    Only networks on the CPU run side by side. A user's estimator may not be safe in a thread.
    """
    if sum(pack.network.device.type == "cpu" for pack in model.packs) == len(model.predictors):
        return side_by_side(jobs)
    return [job() for job in jobs]
