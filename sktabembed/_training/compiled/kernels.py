"""One member's forward pass, backward pass and AdamW update.

A member's parameters are one flat float32 array, and so is its gradient. ``Sizes`` says where each
part lies. Inner loops run from zero over a whole row, which LLVM turns into vector code.
"""

import numpy as np
from numpy import float32, ndarray

from sktabembed._training.compiled.layout import RELU, SILU, Scratch, Sizes, Tape
from sktabembed._training.compiled.machine import address, blend_four, helper, kernel
from sktabembed._training.compiled.products import A_B, A_BT, AT_B, product

ZERO, HALF, ONE = float32(0), float32(0.5), float32(1)
# Magnitudes below this are zeroed, or no longer decayed, to avoid slow denormal numbers.
TINY = float32(1e-15)
ADAM_EPSILON = float32(1e-8)


@helper
def _tanh(z: float32) -> float32:
    """Approximate tanh by Lambert's continued fraction, with an error below 1e-5."""
    limit = float32(6.297)
    z = limit if z > limit else -limit if z < -limit else z
    s = z * z
    above = (((s + float32(990)) * s + float32(135135)) * s + float32(4729725)) * s
    below = (((float32(45) * s + float32(13860)) * s + float32(945945)) * s + float32(16216200)) * s
    return z * (above + float32(34459425)) / (below + float32(34459425))


@helper
def _sine(z: float32) -> float32:
    """Approximate sine by a Taylor series on [-pi/2, pi/2], with an error below 1e-5."""
    turns = z * float32(0.5 / np.pi) + float32(0.25)
    x = (abs(turns - np.floor(turns + HALF)) - float32(0.25)) * float32(2 * np.pi)
    s = x * x
    tail = (float32(1 / 362880) * s - float32(1 / 5040)) * s + float32(1 / 120)
    return x + x * s * (tail * s - float32(1 / 6))


@helper
def _matrix(flat: ndarray, start: int, n_rows: int, n_columns: int) -> ndarray:
    return flat[start : start + n_rows * n_columns].reshape(n_rows, n_columns)


@helper
def _embedding(flat: ndarray, sizes: Sizes, group: int) -> tuple[ndarray, ...]:
    """Return the weight, the bias, the mix and the mix's bias of one group of features."""
    t, d, starts = sizes.n_units, sizes.d, sizes.embedding_starts
    return (
        _matrix(flat, starts[0] + group * t, 1, t),
        _matrix(flat, starts[1] + group * t, 1, t),
        _matrix(flat, starts[2] + group * t * d, t, d),
        _matrix(flat, starts[3] + group * d, 1, d),
    )


@helper
def _dense(flat: ndarray, sizes: Sizes, layer: int) -> tuple[ndarray, ndarray]:
    d_in, d_out, starts = sizes.widths[layer], sizes.widths[layer + 1], sizes.layer_starts
    return _matrix(flat, starts[layer, 0], d_in, d_out), _matrix(flat, starts[layer, 1], 1, d_out)


@helper
def _tabulate(parameters: ndarray, sizes: Sizes, tape: Tape) -> None:
    """Evaluate each group's embedding at the knots."""
    knots = sizes.knots
    for group in range(len(tape.table)):
        weight, bias, mix, mix_bias = _embedding(parameters, sizes, group)
        units, table = tape.units[group], tape.table[group]
        for t in range(sizes.n_units):
            w, b = weight[0, t], bias[0, t]
            if t < tape.n_tanh:
                for i in range(len(knots)):
                    units[t, i] = _tanh(w * knots[i] + b)
            else:
                for i in range(len(knots)):
                    units[t, i] = _sine(w * knots[i] + b)
        product(units, mix, table, AT_B, sizes.max_product)
        for i in range(len(knots)):
            for j in range(sizes.d):
                value = table[i, j] + mix_bias[0, j]
                table[i, j] = ZERO if value < ZERO else value


@helper
def _locate(value: float32, n_knots: int) -> tuple[int, float32]:
    """Return the knot below ``value``, and how far it is on the way to the next."""
    inside = ONE if value > ONE else value if value > -ONE else -ONE
    position = (inside + ONE) * float32((n_knots - 1) / 2)
    cell = min(int(position), n_knots - 2)
    return cell, position - float32(cell)


@helper
def _gather(batch: tuple[ndarray, ...], sizes: Sizes, table: ndarray, x: ndarray) -> None:
    """Fill ``x``: the interpolated embeddings, the skip, the flags and the centred one-hots."""
    numbers, skip, flags, codes = batch
    d, n_embedded = sizes.d, len(sizes.groups) * sizes.d
    for f in range(len(sizes.groups)):
        own = table[sizes.groups[f]]
        for i in range(len(x)):
            cell, fraction = _locate(numbers[i, f], len(own))
            out, lower = address(x) + i * x.strides[0] + 4 * f * d, address(own) + 4 * cell * d
            for j in range(0, 16 * (d // 4), 16):
                blend_four(out + j, lower + j, ONE - fraction, lower + 4 * d + j, fraction)
            for j in range(d - d % 4, d):
                x[i, f * d + j] = (ONE - fraction) * own[cell, j] + fraction * own[cell + 1, j]
    first_flag = n_embedded + sizes.n_skip
    first_level, starts = first_flag + flags.shape[1], sizes.level_starts
    for i in range(len(x)):
        for j in range(sizes.n_skip):
            x[i, n_embedded + j] = skip[i, j]
        for j in range(flags.shape[1]):
            x[i, first_flag + j] = flags[i, j]
        levels = x[i, first_level:]
        for j in range(len(levels)):
            levels[j] = -sizes.level_shares[j]
        for c in range(codes.shape[1]):
            if codes[i, c] >= 0:
                levels[starts[c] + codes[i, c]] += ONE
            else:
                for j in range(starts[c], starts[c + 1]):
                    levels[j] = ZERO


@helper
def _activate(
    z: ndarray, slopes: ndarray, bias: ndarray, activation: int, noise: ndarray, rate: float
) -> None:
    """Turn ``z`` into ``dropout(activation(z + bias))``, and keep its derivative in ``slopes``."""
    n_rows, width = z.shape
    threshold, gain = np.uint16(rate * 65536), float32(1 / (1 - rate))
    for i in range(n_rows):
        draws = noise[i * width :]
        if activation == SILU:
            for j in range(width):
                kept = gain if draws[j] >= threshold else ZERO
                value = z[i, j] + bias[0, j]
                gate = HALF + HALF * _tanh(HALF * value)
                z[i, j] = kept * gate * value
                slopes[i, j] = kept * gate * (ONE + value * (ONE - gate))
        elif activation == RELU:
            for j in range(width):
                value = z[i, j] + bias[0, j]
                kept = gain if (draws[j] >= threshold) & (value > ZERO) else ZERO
                z[i, j], slopes[i, j] = kept * value, kept
        else:
            for j in range(width):
                kept = gain if draws[j] >= threshold else ZERO
                value = _tanh(z[i, j] + bias[0, j])
                z[i, j], slopes[i, j] = kept * value, kept * (ONE - value * value)


@kernel
def forward(
    parameters: ndarray,
    sizes: Sizes,
    batch: tuple[ndarray, ...],
    noise: ndarray,
    dropout: float,
    tape: Tape,
    outputs: ndarray,
) -> None:
    """Write the network's ``outputs``, and on the ``tape`` what the backward pass needs.

    ``noise`` holds a random uint16 for each hidden unit of each row.
    """
    n, widths = len(outputs), sizes.widths
    _tabulate(parameters, sizes, tape)
    x = tape.inputs[:n]
    _gather(batch, sizes, tape.table, x)
    start = 0
    for layer in range(len(widths) - 1):
        weight, bias = _dense(parameters, sizes, layer)
        if layer == 0 and sizes.scale_start >= 0:
            for i in range(len(weight)):
                scale = parameters[sizes.scale_start + i]
                for j in range(weight.shape[1]):
                    tape.scaled_weight[i, j] = scale * weight[i, j]
            weight = tape.scaled_weight
        if layer == len(widths) - 2:
            product(x, weight, outputs, A_B, sizes.max_product)
            for i in range(n):
                for j in range(outputs.shape[1]):
                    outputs[i, j] += bias[0, j]
        else:
            z = _matrix(tape.values, start, n, widths[layer + 1])
            product(x, weight, z, A_B, sizes.max_product)
            slopes = _matrix(tape.slopes, start, n, widths[layer + 1])
            _activate(z, slopes, bias, sizes.activation, noise[start:], dropout)
            x, start = z, start + z.size


@helper
def _sum_rows(matrix: ndarray, total: ndarray) -> None:
    for j in range(matrix.shape[1]):
        total[0, j] = ZERO
    for i in range(len(matrix)):
        for j in range(matrix.shape[1]):
            total[0, j] += matrix[i, j]


@helper
def _through_scale(parameters: ndarray, sizes: Sizes, gradient: ndarray) -> None:
    """From the gradient of the scaled first weight, find those of the weight and the scale."""
    weight, grad_weight = _dense(parameters, sizes, 0)[0], _dense(gradient, sizes, 0)[0]
    is_scaled, is_dense = sizes.scale_start >= 0, not sizes.is_sparse
    for i in range(len(weight)):
        scale, grad_scale = parameters[sizes.scale_start + i] if is_scaled else ONE, ZERO
        for j in range(weight.shape[1]):
            grad_scale += grad_weight[i, j] * weight[i, j]
            # A zero weight is a removed connection, and gets no gradient.
            grad_weight[i, j] *= scale if is_dense | (weight[i, j] != ZERO) else ZERO
        if is_scaled:
            gradient[sizes.scale_start + i] = grad_scale


@helper
def _through_embedding(
    parameters: ndarray,
    sizes: Sizes,
    numbers: ndarray,
    tape: Tape,
    grad_x: ndarray,
    scratch: Scratch,
) -> None:
    knots, d = sizes.knots, sizes.d
    grad_tables, grad_units = scratch.grad_table, scratch.grad_units
    flat = grad_tables.reshape(-1)
    for i in range(len(flat)):
        flat[i] = ZERO
    for f in range(len(sizes.groups)):
        own = grad_tables[sizes.groups[f]]
        for i in range(len(grad_x)):
            cell, fraction = _locate(numbers[i, f], len(knots))
            source = address(grad_x) + i * grad_x.strides[0] + 4 * f * d
            lower, upper = address(own) + 4 * cell * d, address(own) + 4 * (cell + 1) * d
            for j in range(0, 16 * (d // 4), 16):
                blend_four(lower + j, lower + j, ONE, source + j, ONE - fraction)
                blend_four(upper + j, upper + j, ONE, source + j, fraction)
            for j in range(d - d % 4, d):
                own[cell, j] += (ONE - fraction) * grad_x[i, f * d + j]
                own[cell + 1, j] += fraction * grad_x[i, f * d + j]
    table = tape.table.reshape(-1)
    for i in range(len(flat)):
        flat[i] = flat[i] if table[i] > ZERO else ZERO
    for group in range(len(grad_tables)):
        weight, bias, mix, _ = _embedding(parameters, sizes, group)
        grad_weight, grad_bias, grad_mix, grad_mix_bias = _embedding(scratch.gradient, sizes, group)
        units, grad_table = tape.units[group], grad_tables[group]
        _sum_rows(grad_table, grad_mix_bias)
        product(units, grad_table, grad_mix, A_B, sizes.max_product)
        product(mix, grad_table, grad_units, A_BT, sizes.max_product)
        for t in range(sizes.n_units):
            plain, weighted = ZERO, ZERO
            if t < tape.n_tanh:
                for i in range(len(knots)):
                    grad_z = grad_units[t, i] * (ONE - units[t, i] * units[t, i])
                    plain += grad_z
                    weighted += grad_z * knots[i]
            else:
                w, b = weight[0, t], bias[0, t] + float32(np.pi / 2)
                for i in range(len(knots)):
                    grad_z = grad_units[t, i] * _sine(w * knots[i] + b)
                    plain += grad_z
                    weighted += grad_z * knots[i]
            grad_weight[0, t], grad_bias[0, t] = weighted, plain


@kernel
def backward(
    parameters: ndarray,
    sizes: Sizes,
    numbers: ndarray,
    tape: Tape,
    grad_outputs: ndarray,
    scratch: Scratch,
) -> None:
    """Fill ``scratch.gradient``, given the loss's gradient with respect to the outputs."""
    n, widths, grad_z = len(grad_outputs), sizes.widths, grad_outputs
    start = 0
    for layer in range(1, len(widths) - 1):
        start += n * widths[layer]
    for layer in range(len(widths) - 2, -1, -1):
        start -= n * widths[layer]
        grad_weight, grad_bias = _dense(scratch.gradient, sizes, layer)
        x = _matrix(tape.values, start, n, widths[layer]) if layer else tape.inputs[:n]
        product(x, grad_z, grad_weight, AT_B, sizes.max_product)
        _sum_rows(grad_z, grad_bias)
        weight = _dense(parameters, sizes, layer)[0]
        if layer == 0:  # Of the inputs, only the embeddings need a gradient.
            weight = tape.scaled_weight if sizes.scale_start >= 0 else weight
            weight = weight[: len(sizes.groups) * sizes.d]
        flat = scratch.grad_values[layer % 2][: n * len(weight)]
        grad_x = flat.reshape(n, len(weight))
        if len(weight):
            product(grad_z, weight, grad_x, A_BT, sizes.max_product)
        if layer:
            slopes = tape.slopes[start:]
            for i in range(len(flat)):
                flat[i] *= slopes[i]
        grad_z = grad_x
    _through_scale(parameters, sizes, scratch.gradient)
    _through_embedding(parameters, sizes, numbers, tape, grad_z, scratch)


@kernel
def adamw(
    parameters: ndarray,
    gradient: ndarray,
    moments: ndarray,
    edges: ndarray,
    factors: ndarray,
    rate: float,
    betas: tuple[float, float],
    n_steps: int,
) -> None:
    """Update in place, as ``torch.optim.AdamW`` does.

    The parameters between ``edges[i]`` and ``edges[i + 1]`` have the learning rate
    ``rate * factors[i, 0]`` and the weight decay ``factors[i, 1]``.
    """
    new_1, new_2 = float32(1 - betas[0]), float32(1 - betas[1])
    unbias = float32(1 / (1 - betas[1] ** float(n_steps)))
    for part in range(len(factors)):
        own = slice(edges[part], edges[part + 1])
        values, grads, means, squares = (
            parameters[own],
            gradient[own],
            moments[0][own],
            moments[1][own],
        )
        step_size = float32(rate * factors[part, 0] / (1 - betas[0] ** float(n_steps)))
        shrink = float32(1 - rate * factors[part, 0] * factors[part, 1])
        for i in range(len(values)):
            grad = ZERO if abs(grads[i]) < TINY else grads[i]
            mean = means[i] + new_1 * (grad - means[i])
            mean = ZERO if abs(mean) < TINY else mean
            square = squares[i] + new_2 * (grad * grad - squares[i])
            means[i], squares[i] = mean, ZERO if square < TINY * TINY else square
            value = values[i] if abs(values[i]) < TINY else shrink * values[i]
            values[i] = value - step_size * mean / (np.sqrt(unbias * square) + ADAM_EPSILON)


@kernel
def move_towards(average: ndarray, values: ndarray, share: float) -> None:
    for i in range(len(average)):
        average[i] += float32(share) * (values[i] - average[i])
