"""A conditional random field as the last layer of a torch network, on sequences of different lengths.

It is trained end to end, first by likelihood and then by a loss on its marginals. Needs the torch extra.
"""

import numpy as np
import torch

import factoralg as fa

LONGEST, TAGS, CHANNELS = 30, 4, 5
steps = np.c_[: LONGEST - 1, 1:LONGEST]
chain = fa.Model.from_arrays(np.zeros((LONGEST, TAGS)), steps, 2.8 * np.eye(TAGS))  # the tags' tables, then the steps'
engine = fa.compile(chain)
log_z, marginals_of = engine.differentiable("torch"), engine.differentiable("torch", output="marginals")

torch.manual_seed(0)
tags = torch.tensor(np.asarray(fa.sample(chain, 640, rng=0)))
words = torch.eye(TAGS, CHANNELS)[tags] + 0.7 * torch.randn(len(tags), LONGEST, CHANNELS)
present = torch.arange(LONGEST) < torch.randint(8, LONGEST + 1, (len(tags), 1))


class CRF(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.word = torch.nn.Sequential(torch.nn.Linear(CHANNELS, 16), torch.nn.Tanh(), torch.nn.Linear(16, TAGS))
        self.pair = torch.nn.Parameter(torch.zeros(TAGS, TAGS))

    def log_weights(self, words: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """In the layout of `engine.log_weights`. Past its end, a sequence has uniform tags, which add 0 to log Z."""
        own = torch.where(present[..., None], self.word(words), -np.log(TAGS))
        return torch.cat([own.flatten(1), (present[:, 1:, None, None] * self.pair).flatten(1)], dim=1)

    def likelihood_loss(self, words: torch.Tensor, tags: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        own, shared = self.word(words).gather(2, tags[..., None])[..., 0], self.pair[tags[:, :-1], tags[:, 1:]]
        return (
            log_z(self.log_weights(words, present)).sum() - own[present].sum() - shared[present[:, 1:]].sum()
        ) / len(tags)

    def marginals(self, words: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        return marginals_of(self.log_weights(words, present))[:, : LONGEST * TAGS].reshape(-1, LONGEST, TAGS)

    def marginal_loss(self, words: torch.Tensor, tags: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """It aims at each tag being right, where the likelihood aims at whole sequences."""
        return -self.marginals(words, present).gather(2, tags[..., None])[present].log().sum() / len(tags)


network = CRF()
optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
for loss_of in [network.likelihood_loss] * 5 + [network.marginal_loss] * 3:
    for batch in torch.randperm(512).split(32):
        optimiser.zero_grad()
        (loss := loss_of(words[batch], tags[batch], present[batch])).backward()
        optimiser.step()
    print(f"{loss_of.__name__}: {loss.item():.2f}")

words, tags, present = words[512:], tags[512:], present[512:]
guesses = words[..., :TAGS].argmax(2), network.marginals(words, present).argmax(2)
before, after = (int((guess != tags)[present].sum()) for guess in guesses)
print(f"wrong tags in new sequences: {before} before, {after} after")
