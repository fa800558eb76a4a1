"""An exact decoder for stim's error models: the likelier value of the logical bit, given the detectors. Needs stim."""

from collections import Counter

import numpy as np
import pandas as pd
import stim

import factoralg as fa


def surface_code(rounds: int, noise: float) -> stim.Circuit:
    kinds = "after_clifford_depolarization", "before_round_data_depolarization"
    kinds += "before_measure_flip_probability", "after_reset_flip_probability"
    name = "surface_code:rotated_memory_z"
    return stim.Circuit.generated(name, distance=3, rounds=rounds, **dict.fromkeys(kinds, noise))


def factors_of(errors: stim.DetectorErrorModel) -> list:
    """A variable for each fault. A detector, such as D3, or the logical bit L0 is the parity of those that flip it."""
    targets = [f"D{k}" for k in range(errors.num_detectors)] + [f"L{k}" for k in range(errors.num_observables)]
    priors, flippers = [], {target: [] for target in targets}
    for fault in (line for line in errors.flattened() if line.type == "error"):
        [chance], name = fault.args_copy(), f"fault {len(priors)}"
        priors.append(fa.Factor([name], [1 - chance, chance]))
        # A ^ only separates the parts of a fault, and two parts that flip one target cancel.
        flips = Counter(str(target) for target in fault.targets_copy() if not target.is_separator())
        for target in (target for target, count in flips.items() if count % 2):
            flippers[target].append(name)
    return priors + [fa.Parity([*faults, target]) for target, faults in flippers.items()]


def decoded(engine: fa.Engine, shots: np.ndarray) -> np.ndarray:
    detectors = pd.DataFrame(shots, columns=[f"D{k}" for k in range(shots.shape[1])])
    return engine.infer_many(detectors).marginals.probability("L0", 1) > 0.5


if __name__ == "__main__":
    circuit = surface_code(rounds=3, noise=0.005)
    engine = fa.compile(fa.Model(factors_of(circuit.detector_error_model())))
    shots, flips = circuit.compile_detector_sampler(seed=0).sample(2000, separate_observables=True)
    failures = np.sum(decoded(engine, shots) != flips[:, 0])
    print(f"Width {engine.plan.width}. Logical flips in 2,000 shots: {flips.sum()} before, {failures} after")
