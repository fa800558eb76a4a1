"""A conditional random field as the last layer of a torch network, trained end to end. Needs the torch extra."""

import numpy as np
import torch

import factoralg as fa

SIDE, STATES, CHANNELS = 6, 3, 4
PIXELS = SIDE**2
grid = fa.families.potts(SIDE, states=STATES, coupling=1.1)  # its factors are the pixels' and then the edges'
edges = torch.tensor([factor.scope for factor in grid.factors[PIXELS:]])
log_z = fa.compile(grid).differentiable("torch")

torch.manual_seed(0)
labels = torch.tensor(np.asarray(fa.sample(grid, 640, rng=0)))
images = torch.eye(STATES, CHANNELS)[labels] + 0.8 * torch.randn(len(labels), PIXELS, CHANNELS)


class CRF(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pixel = torch.nn.Sequential(torch.nn.Linear(CHANNELS, 16), torch.nn.Tanh(), torch.nn.Linear(16, STATES))
        self.pair = torch.nn.Parameter(torch.zeros(STATES, STATES))

    def log_weights(self, images: torch.Tensor) -> torch.Tensor:
        """In the layout of `engine.log_weights`, with a row for each image."""
        return torch.cat([self.pixel(images).flatten(1), self.pair.flatten().repeat(len(images), len(edges))], dim=1)

    def loss(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        own = self.pixel(images).gather(2, labels[..., None]).sum((1, 2))
        shared = self.pair[labels[:, edges[:, 0]], labels[:, edges[:, 1]]].sum(1)
        return (log_z(self.log_weights(images)) - own - shared).mean()

    def predict(self, images: torch.Tensor) -> torch.Tensor:
        """The gradient of log Z holds the marginals."""
        weights = self.log_weights(images).detach().requires_grad_()
        [marginals] = torch.autograd.grad(log_z(weights).sum(), weights)
        return marginals[:, : PIXELS * STATES].reshape(-1, PIXELS, STATES).argmax(2)


network = CRF()
optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
for epoch in range(8):
    for batch in torch.randperm(512).split(32):
        optimiser.zero_grad()
        (loss := network.loss(images[batch], labels[batch])).backward()
        optimiser.step()
    print(f"epoch {epoch}: loss {loss.item():.2f}")

images, labels = images[512:], labels[512:]
before, after = (int((guess != labels).sum()) for guess in (images[..., :STATES].argmax(2), network.predict(images)))
print(f"wrong pixels in new images: {before} before, {after} after")
