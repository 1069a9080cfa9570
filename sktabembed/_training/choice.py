"""Choose between the compiled step and autograd."""

import importlib
import sys
from collections.abc import Callable

from skorch.callbacks import Callback

from sktabembed._model.pack import rows_at_once
from sktabembed._nn.group import NetworkGroup
from sktabembed._training.batches import TrainBatch
from sktabembed._training.compiled.layout import is_supported
from sktabembed._training.losses import MemberLoss
from sktabembed._training.observers import callback_class
from sktabembed._training.settings import TrainSettings
from sktabembed._training.spill import Batches
from sktabembed._training.step import AutogradStep, Step

# Below this many steps, summed over the members, compiling would cost more than it saves. The
# choice ignores whether the kernels are compiled, or one seed would give two different models.
MIN_COMPILED_STEPS = 1000

# With fewer seconds left than this, autograd is used unless the kernels are already loaded.
MIN_COMPILING_SECONDS = 5
COMPILED = "sktabembed._training.compiled.step"


def choose_step(
    network: NetworkGroup,
    averaged: NetworkGroup,
    loss: MemberLoss,
    batches: Batches,
    settings: TrainSettings,
    on_gradients: Callable[[TrainBatch], None],
) -> Step:
    if _can_compile(network, settings) and _pays_to_compile(network, batches, settings):
        try:
            compiled = importlib.import_module(COMPILED)
        except ImportError:  # numba lags behind new releases of NumPy and Python.
            pass
        else:
            rows = max(min(batches.batch_size, batches.n_rows), rows_at_once(network.device))
            step: Step = compiled.CompiledStep(
                network,
                averaged,
                loss.row_loss,
                settings.optimizer,
                max_rows=rows,
                seed=settings.seed,
            )
            return step
    return AutogradStep(
        network,
        averaged,
        loss,
        settings.optimizer,
        replays=network.device.type == "cuda"
        and not (settings.runs_users_code or settings.callbacks or network.networks[0].retrieves),
        on_gradients=on_gradients if settings.callbacks else None,
    )


def _can_compile(network: NetworkGroup, settings: TrainSettings) -> bool:
    hooks = (callback_class(item).on_grad_computed for item in settings.callbacks)
    return (
        network.device.type == "cpu"
        and all(map(is_supported, network.networks))
        and not (settings.needs_bfloat16 or settings.runs_users_code)
        and settings.optimizer.max_gradient_norm is None
        and all(hook is Callback.on_grad_computed for hook in hooks)
    )


def _pays_to_compile(network: NetworkGroup, batches: Batches, settings: TrainSettings) -> bool:
    if settings.deadline.seconds_left < MIN_COMPILING_SECONDS and COMPILED not in sys.modules:
        return False
    n_steps = settings.earlier_steps + settings.n_epochs * len(batches)
    return network.n_members * n_steps >= MIN_COMPILED_STEPS
