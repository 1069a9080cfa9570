"""Link functions, from a network's outputs to the scale on which predictions are averaged."""

import torch
from torch import Tensor

# exp(30) is 1e13 times the mean target, and far from overflowing float32.
MAX_LOG = 30.0


def apply_link(outputs: Tensor, link: str, n_quantiles: int = 1) -> Tensor:
    """Return probabilities, or values on the scale of the standardised target."""
    if link == "softmax":
        return outputs.softmax(-1)
    if link == "sigmoid":
        return outputs.sigmoid()
    if link == "log":
        return outputs.clamp(-MAX_LOG, MAX_LOG).exp()
    if link == "sorted":  # Sorted quantiles cannot cross, and nor can their averages.
        return outputs.unflatten(-1, (-1, n_quantiles)).sort(-1).values.flatten(-2)
    return outputs


def average_heads(outputs: Tensor, link: str, n_quantiles: int = 1) -> Tensor:
    """Average the heads' predictions, and return them as raw outputs ``(m, n, 1, d_out)``."""
    if outputs.shape[2] == 1:
        return outputs
    return invert_link(apply_link(outputs, link, n_quantiles).mean(2, keepdim=True), link)


def invert_link(mean: Tensor, link: str) -> Tensor:
    """Return outputs that ``apply_link`` would turn into ``mean``."""
    if link == "sigmoid":
        return torch.logit(mean, eps=1e-7)
    return mean.clamp(min=1e-30).log() if link in ("softmax", "log") else mean
