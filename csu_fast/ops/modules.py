"""The losses as ``nn.Module``s. Each takes the arguments of its function, less the coefficient."""

from torch import Tensor, nn

from csu_fast.ops import losses


def _coefficient(value: float | Tensor) -> float | Tensor:
    """A tensor moves to the module's device with it."""
    return nn.Buffer(value, persistent=False) if isinstance(value, Tensor) else value


class NIAULoss(nn.Module):
    def __init__(self, lam: float | Tensor = 2.0, absolute: bool = False) -> None:
        super().__init__()
        self.lam, self.absolute = _coefficient(lam), absolute

    def forward(
        self, prediction: Tensor, target: Tensor, log_variance: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        return losses.niau_loss(
            prediction, target, log_variance, self.lam, mask, absolute=self.absolute
        )


class MaskedMSELoss(nn.Module):
    def forward(self, prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return losses.masked_mse(prediction, target, mask)


class NeighbourLoss(nn.Module):
    def __init__(self, gamma: float | Tensor = 2.0) -> None:
        super().__init__()
        self.gamma = _coefficient(gamma)

    def forward(
        self,
        prediction: Tensor,
        target: Tensor,
        denoised_first: Tensor,
        denoised_second: Tensor,
        mask: Tensor | None = None,
    ) -> Tensor:
        halves = denoised_first, denoised_second
        return losses.neighbour_loss(prediction, target, *halves, self.gamma, mask)


class Blind2UnblindLoss(nn.Module):
    def __init__(self, beta: float | Tensor = 2.0) -> None:
        super().__init__()
        self.beta = _coefficient(beta)

    def forward(
        self, prediction: Tensor, target: Tensor, visible: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        return losses.blind2unblind_loss(prediction, target, visible, self.beta, mask)
