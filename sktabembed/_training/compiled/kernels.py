"""The kernel: one member's forward passes, backward passes and AdamW updates for many batches.

A member's parameters are one flat float32 array, and so is its gradient. ``layout.JOB`` says where
each part lies. Inner loops run from zero over a whole row, which LLVM turns into vector code.
"""

import math

import numpy as np
from numpy import float32

from sktabembed._nn.network import MAX_LOG
from sktabembed._training.compiled import embedding
from sktabembed._training.compiled.embedding import HALF, ONE, ZERO, clear, sum_rows, tanh
from sktabembed._training.compiled.layout import RELU, SILU, aligned
from sktabembed._training.compiled.machine import (
    Floats,
    Job,
    RandomBits,
    compile_kernel,
    floats,
    integers,
    random_bits,
)
from sktabembed._training.compiled.products import layer_product, transpose
from sktabembed._training.losses import MIN_AMOUNT

# Processors crawl on denormal numbers, so what is this small becomes zero, or stops shrinking.
TINY = float32(1e-15)
ADAM_EPSILON = float32(1e-8)
# The losses of `_training.losses`.
LOSSES = ("squared_error", "absolute_error", "huber", "pinball", "poisson", "gamma", "tweedie")
SQUARED, ABSOLUTE, HUBER, PINBALL, POISSON, GAMMA, TWEEDIE, LOGISTIC, SOFTMAX = range(9)
# A gradient below this is dropped, since its products would be slow denormal numbers.
MIN_GRADIENT = 1e-12


def _activate(job: Job, z: Floats, slopes: Floats, noise: RandomBits, size: int) -> None:
    """Turn ``z`` into ``dropout(activation(z))``, and keep its derivative in ``slopes``."""
    threshold, gain = np.uint16(job.dropout * 65536), float32(1 / (1 - job.dropout))
    if job.activation == SILU:
        for j in range(size):
            kept, value = gain if noise[j] >= threshold else ZERO, z[j]
            gate = HALF + HALF * tanh(HALF * value)
            z[j], slopes[j] = kept * gate * value, kept * gate * (ONE + value * (ONE - gate))
    elif job.activation == RELU:
        for j in range(size):
            kept = gain if noise[j] >= threshold and z[j] > ZERO else ZERO
            z[j], slopes[j] = kept * z[j], kept
    else:
        for j in range(size):
            kept, value = gain if noise[j] >= threshold else ZERO, tanh(z[j])
            z[j], slopes[j] = kept * value, kept * (ONE - value * value)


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


def _differentiate(job: Job, first: int, n: int, outputs: Floats, gradient: Floats) -> float:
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


def _scale_first_weight(job: Job) -> None:
    widths, scales = integers(job.widths, 0), floats(job.parameters, job.scale_start)
    weight = floats(job.parameters, integers(job.layer_starts, 0)[0])
    scaled, width = floats(job.scaled_weight, 0), widths[1]
    for i in range(job.n_inputs):
        scale = scales[i] if job.scale_start >= 0 else ONE
        for j in range(i * width, (i + 1) * width):
            scaled[j] = scale * weight[j]


def _through_scale(job: Job) -> None:
    """Backpropagate from the scaled first weight to the weight and the scale."""
    widths, start = integers(job.widths, 0), integers(job.layer_starts, 0)[0]
    weight, grad_weight = floats(job.parameters, start), floats(job.gradient, start)
    is_scaled, is_dense, width = job.scale_start >= 0, not job.is_sparse, widths[1]
    for i in range(job.n_inputs):
        scale, grad_scale = floats(job.parameters, job.scale_start)[i] if is_scaled else ONE, ZERO
        for j in range(i * width, (i + 1) * width):
            grad_scale += grad_weight[j] * weight[j]
            # A missing link is a weight of zero.
            grad_weight[j] *= scale if weight[j] != ZERO or is_dense else ZERO
        if is_scaled:
            floats(job.gradient, job.scale_start)[i] = grad_scale


def _adamw(job: Job, step: int) -> None:
    """Update in place, as ``torch.optim.AdamW`` does.

    Each row of ``spans`` has the start and the end of a parameter. That of ``factors`` has its
    factor on the learning rate, and its weight decay.
    """
    new_1, new_2, count = float32(1 - job.beta_1), float32(1 - job.beta_2), job.earlier_steps + step
    unbias = float32(1 / (1 - job.beta_2 ** (count + 1.0)))
    values, grads = floats(job.parameters, 0), floats(job.gradient, 0)
    means, squares = floats(job.means, 0), floats(job.squares, 0)
    for part in range(job.n_spans):
        span, factors = integers(job.spans, 2 * part), floats(job.factors, 2 * part)
        rate = floats(job.rates, 0)[step] * factors[0]
        step_size = float32(rate / (1 - job.beta_1 ** (count + 1.0)))
        shrink = ONE - rate * factors[1]
        for i in range(span[0], span[1]):
            grad = ZERO if abs(grads[i]) < TINY else grads[i]
            mean = means[i] + new_1 * (grad - means[i])
            mean = ZERO if abs(mean) < TINY else mean
            square = squares[i] + new_2 * (grad * grad - squares[i])
            means[i], squares[i] = mean, ZERO if square < TINY * TINY else square
            value = values[i] if abs(values[i]) < TINY else shrink * values[i]
            values[i] = value - step_size * mean / (np.sqrt(unbias * square) + ADAM_EPSILON)


def _weight(job: Job, layer: int) -> Floats:
    start = integers(job.layer_starts, 0)[2 * layer]
    return floats(job.parameters, start) if layer else floats(job.scaled_weight, 0)


def _run(job: Job, first_step: int, stop: int) -> float:
    """Take a range of a ``JOB``'s steps and return their total loss, or predict its rows.

    Step ``n_steps`` only moves the average. The last gradient stays in ``gradient``, for Muon.
    """
    widths, starts, last = integers(job.widths, 0), integers(job.layer_starts, 0), job.n_layers - 1
    zeros, transposed, total_loss = floats(job.zeros, 0), floats(job.transposed, 0), 0.0
    for step in range(first_step, stop):
        # The average may move before each step, and after the last.
        share = ZERO if job.outputs else floats(job.average_shares, step)[0]
        averages, values = floats(job.averages, 0), floats(job.parameters, 0)
        for i in range(job.n_values if share else 0):
            averages[i] += share * (values[i] - averages[i])
        if step == job.n_steps:
            break
        first, end = integers(job.row_edges, step)[0], integers(job.row_edges, step)[1]
        if not (job.outputs and step):
            embedding.tabulate(job)
            _scale_first_weight(job)
            embedding.centre_levels(job, _weight(job, 0), False)
        n, x, at = end - first, floats(job.values, 0), 0
        if job.n_components:
            embedding.project(job, first, n)
        embedding.gather(job, first, n)
        for layer in range(job.n_layers):
            d_in, d_out = widths[layer], widths[layer + 1]
            weight = _weight(job, layer)
            z, bias = floats(x, aligned(n * d_in)), floats(job.parameters, starts[2 * layer + 1])
            if layer == last and job.outputs:
                z = floats(job.outputs, first * d_out)
            layer_product(job, x, weight, bias, z, (n, d_out, d_in), False)
            if not layer:
                embedding.link_levels(job, first, n, z, weight, False)
            if layer < last:
                noise = random_bits(job.noise, integers(job.noise_starts, 0)[step] + at)
                _activate(job, z, floats(job.slopes, at), noise, n * d_out)
                at += n * d_out
            x = z
        for i in range(n * job.n_outputs if job.depth else 0):
            x[i] = job.depth * (math.exp(min(x[i] / job.depth, job.ceiling)) - 1)
        if job.outputs:
            continue
        grad_z, grad_x = floats(job.grad_a, 0), floats(job.grad_b, 0)
        total_loss += _differentiate(job, first, n, x, grad_z)
        for layer in range(last, -1, -1):
            d_in, d_out = widths[layer], widths[layer + 1]
            x = floats(x, -aligned(n * d_in))
            grad_weight = floats(job.gradient, starts[2 * layer])
            layer_product(job, x, grad_z, zeros, grad_weight, (d_in, d_out, n), True)
            sum_rows(grad_z, floats(job.gradient, starts[2 * layer + 1]), n, d_out)
            if not layer:
                clear(floats(grad_weight, d_in * d_out), (job.n_inputs - d_in) * d_out)
                embedding.link_levels(job, first, n, grad_z, grad_weight, True)
                embedding.centre_levels(job, grad_weight, True)
                d_in = job.n_features * job.d  # Of the inputs, only these need a gradient.
            transpose(_weight(job, layer), transposed, d_in, d_out)
            layer_product(job, grad_z, transposed, zeros, grad_x, (n, d_in, d_out), False)
            if layer:
                at -= n * d_in
                slopes = floats(job.slopes, at)
                for i in range(n * d_in):
                    grad_x[i] *= slopes[i]
            grad_z, grad_x = grad_x, grad_z
        _through_scale(job)
        if job.n_components:
            embedding.through_projection(job, first, n, grad_z)
        embedding.through_table(job, first, n, grad_z)
        embedding.through_neurons(job)
        _adamw(job, step)
    return total_loss


run = compile_kernel(_run)
