"""What training and tiling need to know of a network."""

from typing import Any, ClassVar

from torch import Tensor, nn

# Images are scaled so that the noise has variance 1/16, which is exp(-2.8).
INITIAL_LOG_VARIANCE = -3.0


class Network(nn.Module):
    """Maps (N, C, H, W) to ``(image, log_variance)``, both of that shape."""

    blind: ClassVar[bool] = False  # whether an output pixel is independent of its own input
    halo: int  # no input pixel further than this from an output pixel affects it
    alignment: int = 1  # H and W must be multiples of this
    bytes_per_pixel: int  # an upper estimate of the memory that prediction takes

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__()
        self.channels = channels
        self.options = {"channels": channels, **options}


def output_layer(width: int, channels: int, kernel: int) -> nn.Conv2d:
    """Starts at zero, so that an untrained residual network leaves its input as it is."""
    layer = nn.Conv2d(width, 2 * channels, kernel, padding=kernel // 2)
    assert layer.bias is not None
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias[:channels])
    nn.init.constant_(layer.bias[channels:], INITIAL_LOG_VARIANCE)
    return layer


def add_correction(image: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
    """Under autocast the image skips the low-precision layers, and keeps its own precision."""
    correction, log_variance = output.chunk(2, dim=1)
    return image + correction, log_variance
