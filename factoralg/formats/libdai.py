"""libDAI's .fg format. Variables have integer labels, tables are sparse, and the first variable changes fastest."""

import math
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from factoralg.algebra.model import Model, table_model
from factoralg.formats.tokens import MAX_ENTRIES, MAX_STATES, Tokens, joined
from factoralg.network.shape import Shape
from factoralg.runtime.jit import Array
from factoralg.runtime.limits import Limits


def read_model(path: Path, limits: Limits) -> Model:
    tokens = Tokens(path, limits)
    cards: dict[int, int] = {}
    scopes, entries, weights, total = [], array("q"), array("d"), 0
    for f in range(tokens.integer("the number of factors", 0, MAX_ENTRIES)):
        arity = tokens.integer(f"the number of variables of factor {f}", 0, 60)
        scope = [tokens.integer(f"a variable of factor {f}") for _ in range(arity)]
        if len(set(scope)) < arity:
            raise tokens.error(f"factor {f} over {tuple(scope)} lists a variable twice")
        for label in scope:
            count = tokens.integer(f"the number of states of variable {label}", 1, MAX_STATES)
            if cards.setdefault(label, count) != count:
                raise tokens.error(f"variable {label} has {count} states here, but {cards[label]} in an earlier factor")
        size = math.prod(cards[label] for label in scope)
        if total + size > MAX_ENTRIES:
            raise tokens.error(f"the tables need {total + size:,} entries or more; the limit is {MAX_ENTRIES:,}")
        tokens.require(total + size + 2 * f, len(cards))
        seen = set()
        for _ in range(tokens.integer(f"the number of entries of factor {f}", 0, size)):
            if (index := tokens.integer(f"an index of factor {f}", 0, size - 1)) in seen:
                raise tokens.error(f"factor {f} lists the index {index} twice")
            seen.add(index)
            entries.append(total + index)
            tokens.numbers(weights, 1, "weight", f"factor {f}")
        scopes.append(scope[::-1])
        total += size
    tokens.finish(f"the last of {len(scopes)} factors")
    values, names = np.zeros(total), sorted(cards)
    values[np.array(entries, np.int64)] = weights
    number = {label: v for v, label in enumerate(names)}
    shape = Shape.of([cards[label] for label in names], ([number[label] for label in scope] for scope in scopes))
    return table_model(shape, values, False, names)


def model_lines(shape: Shape, values: Array, labels: Sequence[int]) -> Iterator[str]:
    yield str(shape.count)
    for f, scope in enumerate(shape.scopes()):
        listed = [(index, value) for index, value in enumerate(shape.table(values, f).ravel().tolist()) if value]
        yield from ("", str(len(scope)), joined(labels[v] for v in scope[::-1]), joined(shape.cards[list(scope[::-1])]))
        yield from (str(len(listed)), *map(joined, listed))
