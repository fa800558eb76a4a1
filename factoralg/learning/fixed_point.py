"""Anderson's acceleration (1965) of a map on probabilities that never lowers an objective, such as a step of EM."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits
from factoralg.runtime.threads import one_blas_thread

# Steps that are remembered. More find the slow directions sooner, until the map's curvature shows.
_MEMORY = 12
# An objective that falls by less than this share of itself has only been rounded.
_ROUNDING = 1e-13
# Changes this small are rounding too, and say nothing of the rate.
_STILL = 1e-14


def fixed_point(
    improved: Callable[[Array], tuple[float, Array]],
    start: Array,
    feasible: Callable[[Array], Array],
    tolerance: float,
    most: int,
    limits: Limits,
) -> tuple[Array, int, bool]:
    """The point, the number of steps, and whether it is within the tolerance.

    `improved` gives a point's objective and its image. A guess that lowers the objective is dropped for a plain step.
    Guesses mix the roots of the probabilities, whose steps are of like size for small and large ones.
    """
    point, best, reached, slowness = feasible(start), -math.inf, start, 1.0
    images, moves = list[Array](), list[Array]()
    for done in range(1, most + 1):
        limits.report("Fitting tables", done / (done + 2 * _MEMORY))
        value, image = improved(point)
        if value < best - _ROUNDING * abs(best) and len(images) > 1:
            point, images, moves = feasible(reached), images[-1:], moves[-1:]
            continue
        best, reached, change = value, image, float(np.abs(image - point).max())
        images, moves = [*images[-_MEMORY:], np.sqrt(image)], [*moves[-_MEMORY:], np.sqrt(image) - np.sqrt(point)]
        steps, turns = np.diff(images, axis=0), np.diff(moves, axis=0)
        guess = image
        if len(turns):
            # The way left is the last move times 1 / (1 - rate), which two steps show along the line between them.
            slowness = max(0.9 * slowness, np.linalg.norm(steps[-1] - turns[-1]) / (np.linalg.norm(turns[-1]) + _STILL))
            with one_blas_thread():
                sizes = np.linalg.norm(turns, axis=1, keepdims=True) + 1e-300
                shares = np.linalg.lstsq((turns / sizes).T, moves[-1], rcond=1e-8)[0]
                guess = np.square(np.maximum(images[-1] - shares @ (steps / sizes), images[-1] / 10))
        point = feasible(guess)
        if change < _STILL or (len(turns) > 1 and max(2 * slowness * change, np.abs(point - image).max()) < tolerance):
            return image, done, True
    return reached, most, False
