"""Adapts tabular modules with any optimiser and batch size, in float64.

Rows share no parameter, so each is followed on its own from its first visit to its last. A row that
is visited once gains nothing. Between a row's visits, RMSprop and Adam also take the steps whose
gradient is zero. A step of one row is a long chain of operations that each wait for the one before,
so several rows of an episode take turns.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import inline, kernel
from metatransfer.tasks.kernels.cpu.networks.optimizers import (
    ADAM,
    BETA1,
    BETA2,
    EPSILON,
    RMSPROP_DECAY,
    SGD,
    StepRule,
    corrections,
)
from metatransfer.tasks.kernels.cpu.vectors import doubles
from metatransfer.tasks.kernels.cpu.vectors.simd import (
    WIDTH,
    aligned,
    fma,
    lane_max,
    lane_sum,
    maximum,
    padded,
    read,
    sqrt,
    write,
    zeros_like,
)

_FROZEN, _CHANGE, _MEAN, _SQUARE, _WEIGHTS = range(5)
_SHIFT, _MASS, _NORMALISER, _FIRST_NORMALISER, _SCALE = range(0, 5 * WIDTH, WIDTH)
_START, _MODULE, _SAMPLE, _FIRST_SAMPLE, _STEP, _GAP = range(6)
_MOMENTUM_STEPS = 420
"""After this many steps with no gradient, Adam's moves are below the rounding of their sum."""


class _Visits(NamedTuple):
    """Holds an episode's visits to each row as a linked list of sample indices, ended by T.

    Modules are numbered 0 to 3, by hypothesis and then as marginal and conditional.

    Attributes:
        next_visit: [4, T]. The next visit to the same row of each module.
        starts: [2 T + 2, 2]. The module and the first visit of each row that is to be followed.
        gains: The gain of each of those rows. They are summed last, so in an order of their own.
        head: [N]. Each row's earliest visit so far while linking, and otherwise T.
    """

    next_visit: NDArray[Any]
    starts: NDArray[Any]
    gains: NDArray[Any]
    head: NDArray[Any]


class _Rows(NamedTuple):
    """Holds the `WIDTH` rows that are being followed.

    Attributes:
        entries: Flat [rows, 5, `width`]. The frozen logits, their change, the optimiser's moments,
            and the exponentials of the logits less the row's shift.
        numbers: Flat [5, rows]. The shift, the sum of the exponentials, the log-normaliser now and
            at first, and the factor that turns the exponentials into the gradient.
        places: [rows, 6]. The index in `starts`, the module, the next and the first visit, the step
            to be taken, and the steps from that to the next visit.
        order: The rows' numbers, with those in use first.
        factors: [steps, 2]. The bias corrections of the mean, and of the root mean square.
        terms: [steps, 2]. Scratch for those of one gap, with the moments' decay.
    """

    entries: NDArray[Any]
    width: int
    numbers: NDArray[Any]
    places: NDArray[Any]
    order: NDArray[Any]
    factors: NDArray[Any]
    terms: NDArray[Any]


def gains(
    log_probabilities: NDArray[Any],
    samples: NDArray[Any],
    rule: StepRule,
    logits: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """Return online minus frozen log-likelihood [episodes, 2, 2], for samples [episodes, 2, T].

    `logits` [2, 2, episodes, T, N or more] receives the logits that score each sample.
    """
    size, length = log_probabilities.shape[-1], samples.shape[2]
    next_visit = np.tile(np.arange(1, length + 1, dtype=np.uint32), (4, 1))
    starts = np.empty((2 * length + 2, 2), np.int64)
    visits = _Visits(next_visit, starts, np.empty(len(starts)), np.full(size, length, np.uint32))
    factors = np.ones((length // rule.batch_size + 1, 2))
    if rule.optimizer == ADAM:
        factors = np.column_stack(corrections(np.arange(1, len(factors) + 1))) ** [1, 0.5]
    width = padded(size, WIDTH)
    entries, numbers = aligned((5 * WIDTH * width,), np.float64), np.ones(5 * WIDTH)
    places, terms = np.zeros((WIDTH, 6), np.int64), np.empty((_MOMENTUM_STEPS, 2))
    rows = _Rows(entries, width, numbers, places, np.arange(WIDTH), factors, terms)
    out = np.zeros((len(samples), 4))
    logits = None if logits is None else logits[..., :size]
    _fill_gains(log_probabilities, samples.view(np.uint32), rule, rows, visits, logits, out)
    return out.reshape(-1, 2, 2)


@inline
def _link(visits: _Visits, episode: NDArray[Any], every_row: bool) -> int:
    """Link the conditionals' visits, and return the number of `starts`."""
    length, count = episode.shape[1], 2
    for h in range(2):
        visits.starts[h, 0], visits.starts[h, 1] = 2 * h, 0
        parents, next_visit = episode[h], visits.next_visit[2 * h + 1]
        for t in range(length - 1, -1, -1):
            next_visit[t] = visits.head[parents[t]]
            visits.head[parents[t]] = t
        for t in range(length):
            visits.starts[count, 0], visits.starts[count, 1] = 2 * h + 1, t
            count += (visits.head[parents[t]] == t) & (every_row | (next_visit[t] < length))
        for t in range(length):
            visits.head[parents[t]] = length
    return count


@inline
def _at(rows: _Rows, row: int, part: int) -> int:
    return (5 * row + part) * rows.width


@inline
def _begin(rows: _Rows, row: int, frozen: NDArray[Any], module: int, t: int) -> None:
    entries, at = rows.entries, _at(rows, row, _FROZEN)
    zeros = zeros_like(read(entries, at))
    write(entries, at + rows.width - WIDTH, zeros - math.inf)
    for j in range(len(frozen)):
        entries[uint64(at + j)] = frozen[j]
    tops = zeros - math.inf
    for j in range(at, at + rows.width, WIDTH):
        tops = maximum(tops, read(entries, j))
        for part in range(_CHANGE, _WEIGHTS):
            write(entries, j + part * rows.width, zeros)
    rows.numbers[_SHIFT + row] = lane_max(tops)
    rows.places[row, _MODULE], rows.places[row, _SAMPLE] = module, t
    rows.places[row, _FIRST_SAMPLE] = t


@inline
def _weigh(rows: _Rows, row: int) -> None:
    entries, width, at = rows.entries, rows.width, _at(rows, row, _FROZEN)
    mass, shift = zeros_like(read(entries, at)), rows.numbers[_SHIFT + row]
    for j in range(at, at + width, WIDTH):
        weights = doubles.exp(read(entries, j) + read(entries, j + _CHANGE * width) - shift)
        write(entries, j + _WEIGHTS * width, weights)
        mass = mass + weights
    rows.numbers[_MASS + row] = lane_sum(mass)


@inline
def _visit(
    rows: _Rows, row: int, outcomes: Any, next_visit: Any, batch: int, logits_out: Any, e: int
) -> float:
    """Return the gain of a row's next minibatch, and leave its gradient in the row's weights."""
    entries, numbers, place = rows.entries, rows.numbers, rows.places[row]
    length, t, module = len(outcomes), place[_SAMPLE], place[_MODULE]
    normaliser, mass = numbers[_NORMALISER + row], numbers[_MASS + row]
    if t == place[_FIRST_SAMPLE]:
        numbers[_FIRST_NORMALISER + row] = normaliser
    step, first, count, gain = t if batch == 1 else t // batch, t, 0, 0.0
    frozen, change = _at(rows, row, _FROZEN), _at(rows, row, _CHANGE)
    while t < min(length, (step + 1) * batch):
        gain += entries[uint64(change + outcomes[t])]
        if logits_out is not None:
            out = logits_out[module // 2, module % 2, e, t]
            for j in range(len(out)):
                out[j] = entries[frozen + j] + entries[change + j] - normaliser
        count, t = count + 1, int64(next_visit[t])
    while first != t:
        entries[uint64(_at(rows, row, _WEIGHTS) + outcomes[first])] -= mass / count
        first = int64(next_visit[first])
    numbers[_SCALE + row] = -count / (batch * mass)
    place[_SAMPLE], place[_STEP], place[_GAP] = t, step, (t if batch == 1 else t // batch) - step
    return gain - count * (normaliser - numbers[_FIRST_NORMALISER + row])


@inline
def _ascend(rows: _Rows, row: int, optimizer: int, lr: float) -> None:
    """Take the step of a row's gradient, and those with none up to its next visit."""
    entries, width, at, terms = rows.entries, rows.width, _at(rows, row, _FROZEN), rows.terms
    step, gap, scale = rows.places[row, _STEP], rows.places[row, _GAP], rows.numbers[_SCALE + row]
    beta1, beta2 = (BETA1, BETA2) if optimizer == ADAM else (0.0, RMSPROP_DECAY)
    moves = min(gap, _MOMENTUM_STEPS) if optimizer == ADAM else 1
    mean_decay, root_decay = lr, 1.0
    for k in range(moves):
        terms[k, 0] = mean_decay * rows.factors[step + k, 0]
        terms[k, 1] = root_decay * rows.factors[step + k, 1]
        mean_decay, root_decay = mean_decay * BETA1, root_decay * math.sqrt(BETA2)
    mean_left, square_left = (beta1 ** (gap - 1), beta2 ** (gap - 1)) if gap > 1 else (1.0, 1.0)
    tops = zeros_like(read(entries, at)) - math.inf
    for j in range(at, at + width, WIDTH):
        gradient = read(entries, j + _WEIGHTS * width) * scale
        change = read(entries, j + _CHANGE * width)
        if optimizer == SGD:
            change = fma(gradient, lr, change)
        else:
            mean = fma(read(entries, j + _MEAN * width), beta1, gradient * (1 - beta1))
            square = read(entries, j + _SQUARE * width)
            square = fma(square, beta2, gradient * gradient * (1 - beta2))
            root = sqrt(square)
            for k in range(moves):
                change = change + mean * terms[k, 0] / fma(root, terms[k, 1], EPSILON)
            write(entries, j + _MEAN * width, mean * mean_left)
            write(entries, j + _SQUARE * width, square * square_left)
        write(entries, j + _CHANGE * width, change)
        tops = maximum(tops, read(entries, j) + change)
    rows.numbers[_SHIFT + row] = lane_max(tops)


@kernel
def _fill_gains(
    tables: NDArray[Any],
    samples: NDArray[Any],
    rule: StepRule,
    rows: _Rows,
    visits: _Visits,
    logits: Any,
    out: NDArray[Any],
) -> None:
    order, numbers, length = rows.order, rows.numbers, samples.shape[2]
    for e in range(len(samples)):
        count, begun, in_use = _link(visits, samples[e], logits is not None), 0, 0
        while in_use or begun < count:
            while in_use < WIDTH and begun < count:
                module, t = visits.starts[begun, 0], visits.starts[begun, 1]
                frozen = tables[module >> 1, (module & 1) * (1 + samples[e, module >> 1, t])]
                _begin(rows, order[in_use], frozen, module, t)
                rows.places[order[in_use], _START], visits.gains[begun] = begun, 0
                begun, in_use = begun + 1, in_use + 1
            for index in range(in_use):
                _weigh(rows, order[index])
            write(numbers, _NORMALISER, doubles.log(read(numbers, _MASS)) + read(numbers, _SHIFT))
            going_on = 0
            for index in range(in_use):
                row = order[index]
                module = rows.places[row, _MODULE]
                links = samples[e, (module >> 1) ^ (module & 1)], visits.next_visit[module]
                gain = _visit(rows, row, *links, rule.batch_size, logits, e)
                visits.gains[rows.places[row, _START]] += gain
                order[index], order[going_on] = order[going_on], row
                going_on += rows.places[row, _SAMPLE] < length
            in_use = going_on
            for index in range(in_use):
                _ascend(rows, order[index], rule.optimizer, rule.lr)
        for index in range(count):
            out[e, visits.starts[index, 0]] += visits.gains[index]
