"""log Z and the test likelihood of a restricted Boltzmann machine that is too wide for exact inference."""

import sys

import numpy as np
from scipy.special import expit

import factoralg as fa

VISIBLE, HIDDEN, rng = 64, 48, np.random.default_rng(0)
bars = rng.random((2400, 2, 8)) < 0.15  # images of 8×8 pixels with a few rows and columns lit
train, test = np.split(1.0 * (bars[:, 0, :, None] | bars[:, 1, None, :]).reshape(-1, VISIBLE), [2000])

weights, own, hidden = rng.normal(0, 0.1, (VISIBLE, HIDDEN)), np.full(VISIBLE, -1.0), np.full(HIDDEN, -1.0)
chains = train[:100]
for step in range(3000):  # persistent contrastive divergence
    batch = train[rng.integers(len(train), size=100)]
    chains = 1.0 * (
        rng.logistic(size=chains.shape)
        < own + (rng.logistic(size=(100, HIDDEN)) < hidden + chains @ weights) @ weights.T
    )
    seen, dreamt, rate = expit(hidden + batch @ weights), expit(hidden + chains @ weights), 0.1 * (1 - step / 3000)
    weights += rate * (batch.T @ seen - chains.T @ dreamt) / 100
    own, hidden = own + rate * (batch - chains).mean(axis=0), hidden + rate * (seen - dreamt).mean(axis=0)

couplings = np.block([[np.diag(own), weights], [np.zeros((HIDDEN, VISIBLE)), np.diag(hidden)]])
machine = fa.Model.from_log_potential(fa.Polynomial.from_qubo(couplings))
log_z = fa.log_partition(machine, seconds=float(sys.argv[1]) if sys.argv[1:] else 5)

# Given an image the hidden units are independent, so only log Z is in doubt.
unnormalised = test @ own + np.logaddexp(0, hidden + test @ weights).sum(axis=1)
print(f"log Z = {log_z:.3f} ± {log_z.error:.3f}")
print(f"Test log likelihood: {unnormalised.mean() - log_z:.3f} ± {log_z.error:.3f} an image")
