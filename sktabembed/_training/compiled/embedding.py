"""The embedding's forward and backward passes in the compiled step.

No one-hot vector is built: a level selects a row of the first layer's weights, which is added.
"""

import numpy as np
from numpy import float32

from sktabembed._training.compiled.machine import Floats, Job, blend_four, codes, floats, integers
from sktabembed._training.compiled.products import product, transpose

ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)


def tanh(z: float32) -> float32:
    """Lambert's continued fraction, up to where it reaches 1. The error is below 1e-5."""
    limit = float32(6.297)
    z = limit if z > limit else -limit if z < -limit else z
    s = z * z
    above = (((s + float32(990)) * s + float32(135135)) * s + float32(4729725)) * s
    below = (((float32(45) * s + float32(13860)) * s + float32(945945)) * s + float32(16216200)) * s
    return z * (above + float32(34459425)) / (below + float32(34459425))


def _sine(z: float32) -> float32:
    """Taylor's series, on the angle reflected into [-pi/2, pi/2]. The error is below 1e-5."""
    turns = z * float32(0.5 / np.pi) + float32(0.25)
    x = (abs(turns - np.floor(turns + HALF)) - float32(0.25)) * float32(2 * np.pi)
    s = x * x
    tail = (float32(1 / 362880) * s - float32(1 / 5040)) * s + float32(1 / 120)
    return x + x * s * (tail * s - float32(1 / 6))


def _locate(value: float32, n_knots: int) -> tuple[int, float32]:
    """Return the knot below ``value``, and how far it is on the way to the next."""
    inside = ONE if value > ONE else value if value > -ONE else -ONE
    position = (inside + ONE) * float32((n_knots - 1) / 2)
    knot = min(int(position), n_knots - 2)
    return knot, position - float32(knot)


def _parts(job: Job, flat: int, group: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the weight, the bias, the mix and the mix's bias of one group of features."""
    t, d, starts = job.n_neurons, job.d, integers(job.embedding_starts, 0)
    return (
        floats(flat, starts[0] + group * t),
        floats(flat, starts[1] + group * t),
        floats(flat, starts[2] + group * t * d),
        floats(flat, starts[3] + group * d),
    )


def clear(values: Floats, size: int) -> None:
    for j in range(size):
        values[j] = ZERO


def add_scaled(total: Floats, values: Floats, factor: float32, size: int) -> None:
    for j in range(size):
        total[j] += factor * values[j]


def sum_rows(matrix: Floats, total: Floats, n_rows: int, width: int) -> None:
    clear(total, width)
    for i in range(n_rows):
        for j in range(width):
            total[j] += matrix[i * width + j]


def tabulate(job: Job) -> None:
    """Evaluate each group's embedding at the knots."""
    knots, n_knots, n_neurons, d = floats(job.knots, 0), job.n_knots, job.n_neurons, job.d
    for group in range(job.n_groups):
        weight, bias, mix, mix_bias = _parts(job, job.parameters, group)
        neurons = floats(job.neurons, group * n_neurons * n_knots)
        for t in range(n_neurons):
            w, b, neuron = weight[t], bias[t], floats(neurons, t * n_knots)
            if t < job.n_tanh:
                for i in range(n_knots):
                    neuron[i] = tanh(w * knots[i] + b)
            else:
                for i in range(n_knots):
                    neuron[i] = _sine(w * knots[i] + b)
        table = floats(job.table, group * n_knots * d)
        product(neurons, mix, mix_bias, table, (n_knots, d, n_neurons), True)
        for i in range(n_knots * d):
            table[i] = ZERO if table[i] < ZERO else table[i]


def _values_of(job: Job, first: int, feature: int) -> tuple[Floats, int]:
    """Return an embedded feature's first value, and the distance from each row's to the next."""
    k = job.n_features - job.n_components
    if feature < k:
        return floats(job.numbers, first * k + feature), k
    return floats(job.components, feature - k), job.n_components


def project(job: Job, first: int, n: int) -> None:
    """Write the components of ``n`` rows: ``tanh`` of a linear projection of the skip."""
    k, starts = job.n_features - job.n_components, integers(job.projection_starts, 0)
    weight, bias = floats(job.parameters, starts[0]), floats(job.parameters, starts[1])
    out, shape = floats(job.components, 0), (n, job.n_components, k)
    product(floats(job.skip, first * k), weight, bias, out, shape, False)
    for i in range(n * job.n_components):
        out[i] = tanh(out[i])


def through_projection(job: Job, first: int, n: int, grad_x: Floats) -> None:
    """Backpropagate from the embedded numbers to the projection's parameters."""
    c, d, n_knots = job.n_components, job.d, job.n_knots
    k, starts = job.n_features - c, integers(job.projection_starts, 0)
    values, grad_z = floats(job.components, 0), floats(job.grad_components, 0)
    for f in range(c):
        table = floats(job.table, integers(job.groups, k)[f] * n_knots * d)
        for i in range(n):
            value, total = values[i * c + f], ZERO
            knot, _ = _locate(value, n_knots)
            low = floats(table, knot * d)
            source = floats(grad_x, (i * job.n_features + k + f) * d)
            for j in range(d):
                total += source[j] * (low[d + j] - low[j])
            grad_z[i * c + f] = total * float32((n_knots - 1) / 2) * (ONE - value * value)
    skip, grad_weight = floats(job.skip, first * k), floats(job.gradient, starts[0])
    product(skip, grad_z, floats(job.zeros, 0), grad_weight, (k, c, n), True)
    sum_rows(grad_z, floats(job.gradient, starts[1]), n, c)


def gather(job: Job, first: int, n: int) -> None:
    """Write ``n`` rows of inputs: embeddings, the skip and flags."""
    k, d, n_knots, width = job.n_features, job.d, job.n_knots, integers(job.widths, 0)[0]
    n_skip, n_flags, x = job.n_skip, job.n_flags, floats(job.values, 0)
    for f in range(k):
        numbers, stride = _values_of(job, first, f)
        table = floats(job.table, integers(job.groups, 0)[f] * n_knots * d)
        for i in range(n):
            knot, up = _locate(numbers[i * stride], n_knots)
            out, low = floats(x, i * width + f * d), floats(table, knot * d)
            for j in range(0, d - 3, 4):
                blend_four(floats(out, j), floats(low, j), ONE - up, floats(low, d + j), up)
            for j in range(d - d % 4, d):
                out[j] = (ONE - up) * low[j] + up * low[d + j]
    for i in range(n):
        out, row = floats(x, i * width + k * d), first + i
        skip, flags = floats(job.skip, row * n_skip), floats(job.flags, row * n_flags)
        for j in range(n_skip):
            out[j] = skip[j]
        for j in range(n_flags):
            out[n_skip + j] = flags[j]


def through_table(job: Job, first: int, n: int, grad_x: Floats) -> None:
    """Backpropagate from the embedded numbers to the tables, before their ReLU."""
    k, d, n_knots = job.n_features, job.d, job.n_knots
    size = job.n_groups * n_knots * d
    grad_table, table = floats(job.grad_table, 0), floats(job.table, 0)
    clear(grad_table, size)
    for f in range(k):
        numbers, stride = _values_of(job, first, f)
        grad_group = floats(grad_table, integers(job.groups, 0)[f] * n_knots * d)
        for i in range(n):
            knot, up = _locate(numbers[i * stride], n_knots)
            source, low = floats(grad_x, (i * k + f) * d), floats(grad_group, knot * d)
            for j in range(0, d - 3, 4):
                blend_four(floats(low, j), floats(low, j), ONE, floats(source, j), ONE - up)
                blend_four(floats(low, d + j), floats(low, d + j), ONE, floats(source, j), up)
            for j in range(d - d % 4, d):
                low[j] += (ONE - up) * source[j]
                low[d + j] += up * source[j]
    for i in range(size):
        grad_table[i] = grad_table[i] if table[i] > ZERO else ZERO


def through_neurons(job: Job) -> None:
    """Backpropagate from the tables to the embedding's parameters."""
    knots, n_knots, n_neurons, d = floats(job.knots, 0), job.n_knots, job.n_neurons, job.d
    grad_neurons, transposed = floats(job.grad_neurons, 0), floats(job.transposed, 0)
    zeros = floats(job.zeros, 0)
    for group in range(job.n_groups):
        weight, bias, mix, _ = _parts(job, job.parameters, group)
        grad_weight, grad_bias, grad_mix, grad_mix_bias = _parts(job, job.gradient, group)
        neurons = floats(job.neurons, group * n_neurons * n_knots)
        grad_table = floats(job.grad_table, group * n_knots * d)
        sum_rows(grad_table, grad_mix_bias, n_knots, d)
        product(neurons, grad_table, zeros, grad_mix, (n_neurons, d, n_knots), False)
        transpose(grad_table, transposed, n_knots, d)
        product(mix, transposed, zeros, grad_neurons, (n_neurons, n_knots, d), False)
        for t in range(n_neurons):
            neuron, grad_neuron = floats(neurons, t * n_knots), floats(grad_neurons, t * n_knots)
            by_bias, by_weight = ZERO, ZERO
            if t < job.n_tanh:
                for i in range(n_knots):
                    grad_z = grad_neuron[i] * (ONE - neuron[i] * neuron[i])
                    by_bias += grad_z
                    by_weight += grad_z * knots[i]
            else:
                w, b = weight[t], bias[t] + float32(np.pi / 2)
                for i in range(n_knots):
                    grad_z = grad_neuron[i] * _sine(w * knots[i] + b)
                    by_bias += grad_z
                    by_weight += grad_z * knots[i]
            grad_weight[t], grad_bias[t] = by_weight, by_bias


def centre_levels(job: Job, weight: Floats, backward: bool) -> None:
    """Subtract each category's mean row from its rows of the first ``weight``.

    That has the effect of centring its one-hot inputs. ``backward`` takes a gradient through it.
    """
    widths, mean = integers(job.widths, 0), floats(job.transposed, 0)
    shares, width = floats(job.level_shares, 0), widths[1]
    rows = floats(weight, widths[0] * width)
    for category in range(job.n_codes):
        starts = integers(job.level_starts, category)
        clear(mean, width)
        for i in range(starts[0], starts[1]):
            add_scaled(mean, floats(rows, i * width), ONE if backward else shares[i], width)
        for i in range(starts[0], starts[1]):
            add_scaled(floats(rows, i * width), mean, -shares[i] if backward else -ONE, width)


def link_levels(job: Job, first: int, n: int, z: Floats, weight: Floats, backward: bool) -> None:
    """Add each level's row of ``weight`` to ``z``. ``backward``, add the gradients in reverse."""
    widths, starts = integers(job.widths, 0), integers(job.level_starts, 0)
    for i in range(n):
        row, row_codes = floats(z, i * widths[1]), codes(job.codes, (first + i) * job.n_codes)
        for c in range(job.n_codes):
            if row_codes[c] >= 0:  # An unknown level adds nothing.
                level = floats(weight, (widths[0] + starts[c] + row_codes[c]) * widths[1])
                add_scaled(level if backward else row, row if backward else level, ONE, widths[1])
