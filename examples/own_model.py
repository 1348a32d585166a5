"""Fit a model of your own on the engine. `jit` compiles the loss, its gradient and the step."""

import numpy as np

from minidreamer import grad, jit, nn

rng = np.random.default_rng(0)
model = nn.MLP(2, [64, 64], 1, rng)
optimizer = nn.AdamW(model.parameters(), 3e-3)


@jit
def update(inputs, targets):
    loss = (model(inputs) - targets).square().mean()
    optimizer.step(grad(loss, model.parameters()))
    return loss


for _ in range(500):
    points = rng.uniform(-2, 2, (128, 2))
    loss = update(points, np.sin(points[:, :1]) * points[:, 1:])
print(f"mean squared error {float(loss):.4f}")
