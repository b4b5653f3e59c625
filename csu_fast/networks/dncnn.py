"""DnCNN (Zhang et al. 2017)."""

from torch import Tensor, nn

from csu_fast.networks.base import Network, Outputs


class DnCNN(Network):
    """By default the layout without biases. `epsilon` is BatchNorm's; None leaves BatchNorm out.

    With `estimator` it holds a second stack like its own, which an auxiliary loss trains.
    """

    def __init__(
        self,
        channels: int,
        uncertainty: bool = False,
        residual: bool = True,
        depth: int = 17,
        width: int = 64,
        bias: bool = False,
        epsilon: float | None = 1e-5,
        estimator: bool = False,
    ) -> None:
        super().__init__(
            channels, uncertainty, residual, depth=depth, width=width, bias=bias, epsilon=epsilon
        )

        def hidden_layers() -> nn.Sequential:
            layers = nn.Sequential(nn.Conv2d(channels, width, 3, padding=1, bias=bias), nn.ReLU())
            for _ in range(depth - 2):
                layers.append(nn.Conv2d(width, width, 3, padding=1, bias=bias))
                if epsilon is not None:
                    layers.append(nn.BatchNorm2d(width, epsilon))
                layers.append(nn.ReLU())
            return layers

        self.layers = hidden_layers().append(self.output_layer(width, 3, bias))
        if estimator:
            self.options["estimator"] = True
            self.estimator = hidden_layers().append(nn.Conv2d(width, channels, 3, padding=1))
        self.halo = depth
        self.bytes_per_pixel = 16 * width

    def forward(self, image: Tensor, estimates: bool = False) -> Outputs:
        if estimates:
            return self.estimator(image), None
        return self.outputs(image, self.layers(image))
