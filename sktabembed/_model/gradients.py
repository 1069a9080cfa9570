"""Estimate from a pack's gradients what each column adds, when many columns change at once.

The gradients are those for the backbone's inputs, so an embedding's sharp thresholds count in full.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sktabembed._features.encoder import Encoded
from sktabembed._model.pack import Pack
from sktabembed._nn.inputs import Batch
from sktabembed._runtime import default_modes


def has_column_gradients(pack: Pack) -> bool:
    """Whether the prediction goes only through inputs that each belong to one feature."""
    network = pack.network
    is_plain = network.inputs.mixer is None and network.monotone is None and pack.neighbors is None
    return is_plain and not any(parameter.is_inference() for parameter in network.parameters())


class ColumnGradients:
    """``columns`` are the positions of the user's columns that the results are for."""

    def __init__(self, pack: Pack, columns: np.ndarray) -> None:
        self.pack = pack
        self.input_features = np.array(pack.architecture.input_features(pack.encoder))
        numbers, _, flags, categories = pack.encoder.described
        features = numbers + flags + categories
        self.n_features, self.n_components = len(features), pack.architecture.n_components
        pairs = np.array([(i, j) for i, own in enumerate(features) for j in own.sources]).T
        places = columns.searchsorted(pairs[1]), pairs[0]
        shape = len(columns), len(features)
        self.sources = sparse.csr_array((np.ones(pairs.shape[1], np.float32), places), shape)

    def along(self, encoded: Encoded, n_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Follow paths of ``n_points`` successive rows, which are split evenly among the members.

        Returns
        -------
        predictions : ndarray of shape (m, n_paths, n_points, d_out)
        changes : ndarray of shape (m, n_paths, n_points - 1, n_columns, d_out)
            Each column's part of each step, by the mean of the gradients at the step's two ends.
        """
        network, paths = self.pack.network, (-1, n_points)
        with torch.inference_mode(False), torch.enable_grad(), default_modes():
            parts = (torch.from_numpy(part).to(network.device) for part in encoded)
            batch = Batch._make(part.unflatten(0, (network.n_members, -1)) for part in parts)
            inputs = network.inputs(batch).detach().requires_grad_()
            predictions = self.pack.predict_from(batch, inputs)
            moves = inputs.detach().unflatten(1, paths).diff(dim=2)
            changes = []
            for output in predictions.unbind(2):
                (gradient,) = torch.autograd.grad(output.sum() / 2, inputs, retain_graph=True)
                ends = gradient.unflatten(1, paths)
                by_input = (ends[:, :, 1:] + ends[:, :, :-1]).mul_(moves)
                own = self._by_feature(by_input, batch.skip.unflatten(1, paths))
                by_column = (self.sources @ own.flatten(0, 2).cpu().numpy().T).T
                changes.append(by_column.reshape(*own.shape[:3], -1))
        return predictions.detach().unflatten(1, paths).cpu().numpy(), np.stack(changes, axis=4)

    def _by_feature(self, by_input: Tensor, skip: Tensor) -> Tensor:
        by_input = by_input.sum(4) if by_input.ndim == 5 else by_input  # A token has a width.
        totals = by_input.new_zeros(*by_input.shape[:3], self.n_features + self.n_components)
        index = torch.from_numpy(self.input_features).to(totals.device)
        totals.scatter_add_(3, index.expand_as(by_input), by_input)
        own, components = totals.split([self.n_features, self.n_components], dim=3)
        if (projection := self.pack.network.inputs.projection) is not None:
            # A component's part goes to the numbers, in proportion to how far each has moved it.
            moves, weight = skip.diff(dim=2), projection.get_parameter("weight")[:, None]
            slopes = (components / (moves @ weight)).nan_to_num(0, 0, 0)
            own[..., : skip.shape[3]] += moves * (slopes @ weight.mT)
        return own
