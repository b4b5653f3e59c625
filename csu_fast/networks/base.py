"""What training and tiling need to know of a network."""

from typing import Any, ClassVar

from torch import Tensor, nn

# Images are scaled so that the noise has variance 1/16, which is exp(-2.8).
INITIAL_LOG_VARIANCE = -3.0

# As a halo: every pixel counts, so the network takes whole planes, of up to this many pixels.
WHOLE_IMAGE = 2**22

Outputs = tuple[Tensor, Any]  # the image, and its log-variance or None


class Network(nn.Module):
    """Maps (N, C, H, W) to ``(image, log_variance)``, both of that shape.

    Args:
        uncertainty: whether it has the head that gives `log_variance`. If not, that is None.
        residual: whether it adds its output to its input.
    """

    blind: ClassVar[bool] = False  # whether an output pixel is independent of its own input
    halo: int  # no input pixel further than this from an output pixel affects it
    context: int = 0  # neighbouring planes, whose channels follow the image's own in the input
    alignment: int = 1  # H and W must be multiples of this
    bytes_per_pixel: int  # an upper estimate of the memory that prediction takes

    def __init__(self, channels: int, uncertainty: bool, residual: bool, **options: Any) -> None:
        super().__init__()
        self.channels, self.uncertainty, self.residual = channels, uncertainty, residual
        self.options: dict[str, Any] = {
            "channels": channels,
            "uncertainty": uncertainty,
            "residual": residual,
        }
        self.options |= options

    def output_layer(
        self, width: int, kernel: int, bias: bool = True, zero: bool = True, extra: int = 0
    ) -> nn.Conv2d:
        """With `zero`, an untrained residual network leaves its input as it is."""
        outputs = self.channels * (1 + self.uncertainty) + extra
        layer = nn.Conv2d(
            width, outputs, kernel, padding=kernel // 2, bias=bias or self.uncertainty
        )
        nn.init.zeros_(layer.weight[0 if zero else self.channels :])
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
            nn.init.constant_(layer.bias[self.channels : 2 * self.channels], INITIAL_LOG_VARIANCE)
        return layer

    def outputs(self, image: Tensor, last_layer: Tensor) -> Outputs:
        """Under autocast a residual image skips the low-precision layers, and keeps its own."""
        result, log_variance = last_layer, None
        if self.uncertainty:
            # Copies, which the engine writes directly. Views would cost PyTorch a pass each.
            result = last_layer[:, : self.channels].clone()
            log_variance = last_layer[:, self.channels :].clone()
        own = image[:, : self.channels] if self.context else image
        return own + result if self.residual else result, log_variance
