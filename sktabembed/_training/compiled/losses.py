"""The named losses of ``_training.losses``, with their gradients, for the kernels."""

import math

from sktabembed._nn.network import MAX_LOG
from sktabembed._training.compiled.machine import Floats, Job, floats
from sktabembed._training.losses import MIN_AMOUNT

NAMES = ("squared_error", "absolute_error", "huber", "pinball", "poisson", "gamma", "tweedie")
SQUARED, ABSOLUTE, HUBER, PINBALL, POISSON, GAMMA, TWEEDIE, LOGISTIC, SOFTMAX = range(9)
# A gradient below this is dropped, since its products would be slow denormal numbers.
MIN_GRADIENT = 1e-12


def _exp(z: float) -> tuple[float, float]:
    """Return the exponential, which levels off at ``MAX_LOG``, and its derivative."""
    value = math.exp(min(z, MAX_LOG))
    return value, 0.0 if z > MAX_LOG else value


def _one_output(loss: int, z: float, y: float, parameter: float) -> tuple[float, float]:
    """Return the loss of the output ``z`` for the target ``y``, and its derivative."""
    error = z - y
    sign = 1.0 if error > 0 else -1.0 if error < 0 else 0.0
    if loss == SQUARED:
        return error * error, 2 * error
    if loss == LOGISTIC:
        small = math.exp(-abs(z))
        return max(z, 0.0) - z * y + math.log1p(small), (1 if z > 0 else small) / (1 + small) - y
    if loss == ABSOLUTE:
        return abs(error), sign
    if loss == HUBER:
        inner = min(abs(error), parameter)
        return inner * (abs(error) - inner / 2), sign * inner
    if loss == PINBALL:
        slope = 0.5 + sign / 2 - parameter
        return slope * error, slope
    if loss == POISSON:
        mean, slope = _exp(z)
        return mean - y * z + (y * math.log(y) if y > 0 else 0.0) - y, slope - y
    if loss == GAMMA:
        log_ratio = math.log(max(y, MIN_AMOUNT)) - z
        ratio, slope = _exp(log_ratio)
        return ratio - log_ratio - 1, 1 - slope
    a, b = 1 - parameter, 2 - parameter
    (falling, down), (rising, up) = _exp(a * z), _exp(b * z)
    return y**b / (a * b) - y * falling / a + rising / b, up - y * down


def differentiate(job: Job, first: int, n: int, outputs: Floats, gradient: Floats) -> float:
    """Return the weighted mean loss of ``n`` rows, and write the outputs' ``gradient``."""
    width, total = job.n_outputs, 0.0
    n_levels = width // job.n_targets
    for i in range(n):
        z, out = floats(outputs, i * width), floats(gradient, i * width)
        y = floats(job.target, (first + i) * job.n_targets)
        share = floats(job.weights, first)[i] / n
        top, norm = -math.inf, 0.0
        if job.loss == SOFTMAX:
            for j in range(width):
                top = max(top, z[j])
            for j in range(width):
                out[j] = math.exp(z[j] - top)
                norm += out[j]
            total += share * (top + math.log(norm) - z[int(y[0])])
        for j in range(width):
            if job.loss == SOFTMAX:
                slope = share * (out[j] / norm - (j == y[0]))
            else:
                # Huber's loss has a parameter for each target, and the pinball one for each rank.
                target = j // n_levels
                rank = 0 if job.loss == PINBALL else target
                for k in range(target * n_levels, (target + 1) * n_levels):
                    rank += z[k] < z[j] or (z[k] == z[j] and k < j)
                parameter = floats(job.loss_parameters, 0)[rank]
                loss, slope = _one_output(job.loss, float(z[j]), float(y[target]), float(parameter))
                total, slope = total + share * loss / width, share * slope / width
            out[j] = 0.0 if abs(slope) < MIN_GRADIENT else slope
    return total
