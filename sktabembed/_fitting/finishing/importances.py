"""Measure each column's importance on the validation rows, which a stored model no longer has."""

from functools import partial

import numpy as np

from sktabembed._data.splits import Split
from sktabembed._fitting.finishing.scores import truth_of
from sktabembed._fitting.finishing.sharing import run_predictions
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.explaining import RowMixer
from sktabembed._model.foreign import MixedRowsError
from sktabembed._model.importances import MAX_BLOCKS, Shuffles, loss_increases
from sktabembed._model.model import Predictor
from sktabembed._warnings import warn

# Each column is shuffled in this many pairs of rows: fewer where that would mix too many cells.
MIN_PAIRS, MAX_PAIRS, MAX_CELLS = 128, 2000, 6_000_000
# More pairs than this for each row would only repeat them.
PAIRS_PER_ROW = 4


def measure_importances(
    rows: Prepared, predictors: list[tuple[float, Predictor, list[Split]]]
) -> np.ndarray:
    """Return each column's rise in the loss. ``predictors`` come with weights and splits.

    Each member shuffles rows that it held out or, without a holdout, rows that it trained on.
    """
    rng, transform = np.random.default_rng(0), rows.target_transform
    n_blocks = min(len(rows.encoder.columns), MAX_BLOCKS)
    n_pairs = np.clip(MAX_CELLS // (2 * rows.encoded.n_features * n_blocks), MIN_PAIRS, MAX_PAIRS)
    n_pairs, trained = min(n_pairs, PAIRS_PER_ROW * len(rows.target)), np.arange(rows.n_trained)
    surprise = _surprise(rows)

    def draw(index: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Draw unusual targets more often, with less weight, or a rare cause would be missed."""
        shares = rows.weights[index] / rows.weights[index].sum(dtype=np.float64)
        tilt = 0.5 + 0.5 * surprise[index] / (shares @ surprise[index])
        drawn = rng.choice(len(index), shape, p=shares * tilt / (shares @ tilt))
        return index[drawn], 1 / tilt[drawn]

    jobs = []
    for weight, predictor, splits in predictors:
        mixer = RowMixer(predictor)
        m, count = mixer.n_members, int(np.ceil(weight * n_pairs / mixer.n_members))
        pairs = [draw(split.held if split.held.size else split.train, (count,)) for split in splits]
        index, factors = map(np.stack, zip(*pairs, strict=True))
        donors, donor_factors = draw(trained, index.shape)
        is_given = rows.given.holdout is not None
        folds = None if is_given else rows.folds.take(index, mode="clip")
        source = (rows.given.holdout or rows.given.data).table
        own = mixer.converter.of(
            source.take(rows.origins[index.ravel()]), None if folds is None else folds.ravel()
        )
        other = mixer.converter.of(rows.given.data.table.take(rows.origins[donors.ravel()]))
        truth = truth_of(transform, rows.target[index]).repeat(transform.n_quantiles, axis=2)
        weights = weight * predictor.member_weights[:, None] * factors * donor_factors / count
        cells = (part.reshape(m, count, part.shape[1]) for part in (own, other))
        shuffles = Shuffles(next(cells), next(cells), truth, weights, folds)
        jobs.append(partial(_rises, mixer, shuffles))
    rises = run_predictions(jobs, (predictor for _, predictor, _ in predictors))
    return sum(rises, np.zeros(len(rows.encoder.columns)))


def _rises(mixer: RowMixer, shuffles: Shuffles) -> np.ndarray:
    try:
        return loss_increases(mixer, shuffles)
    except MixedRowsError as error:
        warn(f"The importances leave out an estimator. {error}")
        return np.zeros(len(mixer.model.encoder.columns))


def _surprise(rows: Prepared) -> np.ndarray:
    """Return each target's squared distance from the mean, or the rarity of its class."""
    if rows.target_transform.link == "softmax":
        return np.asarray(1 / np.bincount(rows.target[:, 0])[rows.target[:, 0]])
    return np.asarray(np.square(rows.target - rows.target.mean(0), dtype=np.float64).sum(1) + 1e-12)
