"""Random numbers from what users pass as `rng=`."""

from typing import Any

import numpy as np

from factoralg.errors import InvalidInput


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InvalidInput(f"rng must be a seed of 0 or more, a NumPy Generator or None, not {rng!r}.") from None
