"""Readings in units that suit a network."""

from minidreamer import nn
from minidreamer.autograd import Tensor, full

LINEAR_SCORE = 8  # standard deviations
WILD_SCORE = 200  # deviations of the other values, past which one is left out of the statistics
LARGEST_SCORE = LINEAR_SCORE + 40


class StandardScale(nn.Standardizer):
    """Standard scores that outliers do not move, and that grow as a logarithm far out."""

    def update(self, x: Tensor, weights: Tensor | None = None) -> None:
        x = x.reshape(-1, len(self.mean))
        kept = every = full((len(x), 1), 1) if weights is None else weights.reshape(-1, 1)
        # No value among n lies √n deviations from their mean, so a small batch needs a lower bar.
        bar = min(6**2, max(len(x) / 4, 3**2))
        for _ in range(2):  # Large outliers hide smaller ones.
            squares, variance = _spread(x, kept)
            kept = every * (squares <= variance * bar)
        squares, variance = _spread(x, kept)
        # A reading that is constant but for rare events has only those to give it a scale.
        varies = variance > (1e-5 * self.mean).square()
        super().update(x, every * (1 - varies * (squares > variance * WILD_SCORE**2)))

    def __call__(self, x: Tensor) -> Tensor:
        score = super().__call__(x)
        inner = score.clip(-LINEAR_SCORE, LINEAR_SCORE)
        return (inner + nn.symlog(score - inner)).clip(-LARGEST_SCORE, LARGEST_SCORE)

    def invert(self, x: Tensor) -> Tensor:
        inner = x.clip(-LINEAR_SCORE, LINEAR_SCORE)
        return super().invert(inner + nn.symexp(x.clip(-LARGEST_SCORE, LARGEST_SCORE) - inner))


def _spread(x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances [N, C] from each column's weighted mean, and their weighted mean [C]."""
    total = weights.sum(0)
    squares = (x - (x * weights).sum(0) / total).clip(-1e18, 1e18).square()
    return squares, (squares * weights).sum(0) / total


class SymlogScale(nn.Module):
    def update(self, x: Tensor, weights: Tensor | None = None) -> None:
        """It has no statistics."""

    def __call__(self, x: Tensor) -> Tensor:
        return nn.symlog(x)

    def invert(self, x: Tensor) -> Tensor:
        return nn.symexp(x)
