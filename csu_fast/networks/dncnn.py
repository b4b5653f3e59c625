"""DnCNN (Zhang et al. 2017), with a log-variance output beside the image."""

from torch import Tensor, nn

from csu_fast.networks.base import Network, add_correction, output_layer


class DnCNN(Network):
    def __init__(self, channels: int, depth: int = 17, width: int = 64) -> None:
        super().__init__(channels, depth=depth, width=width)
        self.layers = nn.Sequential(nn.Conv2d(channels, width, 3, padding=1), nn.ReLU())
        for _ in range(depth - 2):
            convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
            self.layers.extend([convolution, nn.BatchNorm2d(width), nn.ReLU()])
        self.layers.append(output_layer(width, channels, kernel=3))
        self.halo = depth
        self.bytes_per_pixel = 16 * width

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return add_correction(image, self.layers(image))
