"""Names and exact numbers as JSON values. A symbolic number is stored as a tree, so no text is ever evaluated."""

import math
from fractions import Fraction
from typing import Any

from factoralg.algebra.names import Name
from factoralg.algebra.scalars import Scalar, is_symbolic
from factoralg.errors import InvalidInput

_FUNCTIONS = "Add", "Mul", "Pow", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atanh", "Abs"
_CONSTANTS = {"Pi": "pi", "Exp1": "E"}


def name_to_json(name: Name) -> Any:
    if isinstance(name, tuple):
        return [name_to_json(part) for part in name]
    if type(name) is frozenset:
        return {"set": [name_to_json(part) for part in sorted(name, key=repr)]}
    if type(name) is Fraction:
        return number_to_json(name)
    plain = name.item() if hasattr(name, "item") else name
    if plain is None or type(plain) in (str, int, bool) or (type(plain) is float and math.isfinite(plain)):
        return plain
    raise InvalidInput(f"A .json file cannot keep the name {name!r}. Names are text, numbers, or tuples of them.")


def name_from_json(value: Any) -> Name:
    if isinstance(value, dict):
        return frozenset(map(name_from_json, value["set"])) if "set" in value else number_from_json(value)
    return tuple(map(name_from_json, value)) if isinstance(value, list) else value


def number_to_json(value: Scalar) -> Any:
    if is_symbolic(value):
        return {"sympy": _tree(value)}
    if isinstance(value, Fraction):
        return {"fraction": [number_to_json(value.numerator), number_to_json(value.denominator)]}
    if isinstance(value, int) and value.bit_length() > 53:  # other programs would round it
        return {"hex": hex(value)}
    return "-inf" if value == -math.inf else value


def number_from_json(value: Any) -> Scalar:
    match value:
        case bool():
            pass
        case int() | float():
            return value
        case "-inf":
            return -math.inf
        case {"hex": str(digits)}:
            return int(digits, 16)
        case {"fraction": [top, bottom]}:
            return Fraction(number_from_json(top), number_from_json(bottom))
        case {"sympy": tree}:
            return _expression(tree)
    raise InvalidInput(f"{str(value)[:40]!r} is not a number")


def _tree(value: Any) -> Any:
    kind = type(value).__name__
    if value.is_Rational:
        return number_to_json(Fraction(value.p, value.q) if value.q > 1 else value.p)
    if value.is_Float:
        return float(value)
    if kind == "Symbol":
        return ["Symbol", value.name, dict(sorted(value.assumptions0.items()))]
    if kind not in (*_FUNCTIONS, *_CONSTANTS) or not _is_tame(kind, value.args):
        raise InvalidInput(f"A .json file cannot keep the coefficient {value}.")
    return [kind, *map(_tree, value.args)]


def _expression(tree: Any) -> Any:
    import sympy

    match tree:
        case ["Symbol", str(name), dict(assumptions)]:
            return sympy.Symbol(name, **assumptions)
        case [str(kind)] if kind in _CONSTANTS:
            return getattr(sympy, _CONSTANTS[kind])
        case [str(kind), *parts] if kind in _FUNCTIONS and _is_tame(kind, arguments := [_expression(p) for p in parts]):
            return getattr(sympy, kind)(*arguments)
        case list():
            raise InvalidInput(f"{str(tree)[:40]!r} is not an expression that a model file may hold")
    return sympy.sympify(number_from_json(tree), strict=True)


def _is_tame(kind: str, arguments: Any) -> bool:
    """Coefficients are stored expanded, so a short file never stands for a huge power or product."""
    if kind == "Pow" and arguments[1].is_Number:
        return bool(abs(arguments[1]) <= (1000 if arguments[0].is_Symbol else 1 if arguments[0].is_Add else 10))
    return kind != "Mul" or not any(part.is_Add for part in arguments)
