"""What a model would predict if a column had its training distribution again."""

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._model.explaining import Averaged, RowMixer
from sktabembed._model.model import Model
from sktabembed._model.raw_cells import RawCells, sort_keys

# About this many rows are predicted for each column, by drawing from the table or repeating it.
N_ROWS = 2048


def mean_effects(model: Model, table: Table, columns: list[int]) -> np.ndarray:
    """Return the mean prediction minus that with each column restored: ``(n_columns, d_out)``.

    Each row keeps its rank in the column and gets the training value at that rank, so a column that
    has not changed stays as it is, and so do its relations to the others.
    """
    rng = np.random.default_rng(0)
    table = table.take(np.resize(rng.permutation(len(table)), N_ROWS))
    actual = model.predict_coded(table)
    usual, restored = np.zeros(actual.shape), np.zeros((len(columns), *actual.shape))
    for weight, predictor in zip(model.weights, model.predictors.values(), strict=True):
        before, *after = _predictions(predictor, table, columns)
        usual += weight * before
        restored += weight * (np.array(after) - before)
    restored += actual
    if (fallback := model.fallback) and fallback.column in columns:
        rows = model.new_groups(table)  # Restored, they need no fallback.
        restored[columns.index(fallback.column), rows] += (usual - actual)[rows]
    decode = model.target_transform.decode
    return np.array([(decode(actual) - decode(own)).mean(axis=0).ravel() for own in restored])


def _predictions(predictor: Averaged, table: Table, columns: list[int]) -> list[np.ndarray]:
    """Predict the rows as they are, then with each column restored.

    Each row goes to one member, and its prediction is scaled by that member's relative weight.
    """
    mixer, rng = RowMixer(predictor), np.random.default_rng(0)
    background, m = predictor.encoder.background, mixer.n_members
    assert background is not None
    cells, used, owners = mixer.cells.of(table), mixer.cells.columns, mixer.cells.owners
    dealt = np.resize(np.arange(len(table)), (m, -(-len(table) // m)))
    factors = m * predictor.member_weights[:, None, None]

    def predict(takes: np.ndarray, donors: np.ndarray) -> np.ndarray:
        pieces = (dealt[:, places] for (places,) in mixer.pieces(dealt.shape[1]))
        parts = [mixer.predict(takes, donors[rows], cells[rows]) for rows in pieces]
        return (factors * np.concatenate(parts, axis=1)).reshape(dealt.size, -1)[: len(table)]

    found = [predict(used < 0, cells)]
    for j in columns:
        if j not in used:
            found.append(found[0])
            continue
        first = np.flatnonzero(used[owners] == j)[0]  # The quantiles are in this cell's order.
        is_raw = isinstance(mixer.cells, RawCells)
        keys = sort_keys(table.columns[j]) if is_raw else cells[:, first]
        ranks = np.lexsort((rng.random(len(keys)), keys)).argsort()
        places = ((ranks + 0.5) / len(ranks) * len(background.quantiles)).astype(int)
        found.append(predict(used == j, background.quantiles[places]))
    return found
