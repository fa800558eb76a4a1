"""The formats of the UAI inference competitions: models, evidence and results."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from factoralg.algebra.model import Model
from factoralg.algebra.network import Shape, ranges
from factoralg.formats.tokens import MAX_ENTRIES, MAX_STATES, MAX_VARIABLES, Tokens, joined
from factoralg.runtime.jit import Array


def read_model(path: Path, *, log: bool) -> Model:
    tokens = Tokens(path)
    if (header := tokens.word("the header")).upper() not in ("MARKOV", "BAYES"):
        raise tokens.error(f"a UAI model starts with MARKOV or BAYES, not {header[:40]!r}")
    count = tokens.integer("the number of variables", 0, MAX_VARIABLES)
    cards = [tokens.integer(f"the number of states of variable {v}", 1, MAX_STATES) for v in range(count)]
    if sum(cards) > MAX_ENTRIES:
        raise tokens.error(f"the variables have {sum(cards):,} states in all; the limit is {MAX_ENTRIES:,}")
    scopes, sizes = [], []
    for f in range(tokens.integer("the number of factors", 0, MAX_ENTRIES)):
        arity = tokens.integer(f"the number of variables of factor {f}", 0, min(count, 60))
        scope = tuple(tokens.integer(f"a variable of factor {f}", 0, count - 1) for _ in range(arity))
        if len(set(scope)) < arity:
            raise tokens.error(f"factor {f} over {scope} lists a variable twice")
        scopes.append(scope)
        sizes.append(math.prod(cards[v] for v in scope))
        if sizes[-1] > MAX_ENTRIES:
            raise tokens.error(f"factor {f} needs {sizes[-1]:,} entries; the limit is {MAX_ENTRIES:,}")
    firsts = []
    for f, (scope, size) in enumerate(zip(scopes, sizes)):
        if (declared := tokens.integer(f"the size of table {f}")) != size:
            raise tokens.error(f"factor {f} over {scope} needs {size} entries, but declares {declared}")
        firsts.append(tokens.position)
        tokens.skip(size, f"table {f}")
    positions = ranges(np.array(firsts, np.int64), np.array(sizes, np.int64))
    values = tokens.numbers(positions, "log weight" if log else "weight")
    tokens.finish(f"the last of {len(scopes)} tables")
    return Model._from_tables(Shape.of(cards, scopes), values, log)


def read_evidence(path: Path, model: Model) -> Model:
    """Variables and states are given by position, except that integer names, such as libDAI's labels, are used."""
    tokens = Tokens(path)
    if not tokens.left:
        raise tokens.error("the file is empty (a file that holds no evidence has the single number 0)")
    # The 2010 form starts with the number of samples. With one sample, only it has an even number of tokens.
    first = tokens.integer("the number of observed variables")
    count = tokens.integer("the number of observed variables") if tokens.left % 2 and first == 1 else first
    if tokens.left != 2 * count:
        raise tokens.error(
            f"{count} observed variables need {2 * count} numbers, but {tokens.left} follow "
            "(a file with several samples of evidence must be split)"
        )
    numbered = all(type(name) is int for name in model.variables)
    positions = model._index if numbered else {i: i for i in range(len(model.variables))}
    observed: dict[int, int] = {}
    for _ in range(count):
        if (variable := tokens.integer("an observed variable")) not in positions:
            raise tokens.error(f"variable {variable} is out of range: the model has {len(positions)} variables")
        state = tokens.integer(f"the state of variable {variable}", 0, int(model._cards[positions[variable]]) - 1)
        if observed.setdefault(positions[variable], state) != state:
            raise tokens.error(f"variable {variable} is observed in two different states")
    return model.condition({model.variables[i]: model._labels_at(i)[state] for i, state in observed.items()})


def model_lines(shape: Shape, values: Array) -> Iterator[str]:
    yield from ("MARKOV", str(len(shape.cards)), joined(shape.cards.tolist()), str(shape.count))
    yield from (joined([len(scope), *scope]) for scope in shape.scopes())
    for f in range(shape.count):
        yield from ("", str(shape.sizes[f]), joined(shape.table(values, f).ravel().tolist()))


def marginals_text(marginals: Iterable[Array]) -> str:
    rows = [joined([len(marginal), *marginal.tolist()]) for marginal in marginals]
    return f"MAR\n{joined([len(rows), *rows])}"


def partition_text(log_z: float) -> str:
    return f"PR\n{log_z / math.log(10)!r}"


def state_text(indices: list[int]) -> str:
    return f"MAP\n{joined([len(indices), *indices])}"
