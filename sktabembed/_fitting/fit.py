"""``fit`` for an estimator that is not an ensemble: prepare the rows, train packs, and finish."""

from dataclasses import replace
from functools import partial
from typing import Any

from sktabembed._data.reading import FitData
from sktabembed._fitting.backtest import run_backtest
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.finishing.finish import FitResult, finish
from sktabembed._fitting.fitted import Forecasts
from sktabembed._fitting.mix import MIN_MEMBERS, with_members, with_mix
from sktabembed._fitting.new_groups import prepare_for_new_groups, training_deadline
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.pack import fit_named_packs, weights_report
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds, draw_entropy


def fit_model(config: FitConfig, identity: dict[str, Any], **arguments: Any) -> FitResult:
    """Fit on the ``arguments`` of an estimator's ``fit``.

    ``identity`` is the estimator's class and parameters, which a checkpoint has to match.
    """
    entropy, checkpoint = draw_entropy(config.random_state), None
    if config.checkpoint_dir is not None:
        checkpoint = Checkpoint(config.checkpoint_dir, identity, entropy)
        config, entropy = checkpoint.as_begun(config), checkpoint.seed
    seeds = Seeds(entropy)
    config, rows = open_fit(config, seeds, arguments, _size_up)
    config = with_members(config, len(rows.splits))
    backtest = partial(_backtest, config, rows, seeds)
    if checkpoint is not None:
        checkpoint.claim(rows)
    forecasts = backtest() if checkpoint is None else checkpoint.forecasts(backtest)
    factor = None if forecasts is None else next(iter(forecasts.schedule_factors.values()))
    training = replace(config, schedule_factor=factor, deadline=training_deadline(config, rows))
    fitted, report = fit_named_packs(training, rows, seeds, checkpoint)
    result = finish(config, rows, fitted, forecasts)
    prepare_for_new_groups(config, rows, result.model, seeds)
    return replace(result, report=report | weights_report(result.model))


def _backtest(config: FitConfig, rows: Prepared, seeds: Seeds) -> Forecasts | None:
    count = 1 if len(config.packs) > 2 else MIN_MEMBERS
    packs = [replace(pack, members=pack.members[:count]) for pack in config.packs]
    return run_backtest(
        replace(config, packs=packs),
        rows,
        seeds,
        sum(pack.n_members for pack in packs),
        lambda *arguments: fit_named_packs(*arguments)[0],
    )


def _size_up(config: FitConfig, given: FitData) -> FitConfig:
    if config.n_neighbors and config.cv is None and given.holdout is None:
        raise ValueError(
            "n_neighbors chooses its weight on validation rows, and cv=None leaves none. Pass "
            "X_val and y_val, or use cv='auto' or n_neighbors=0."
        )
    return config if config.packs else with_mix(config, given)  # A checkpoint brings its packs.
