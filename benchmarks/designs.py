"""Published denoisers in plain PyTorch, written as their users write them."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F

from csu_fast.networks import NETWORKS


def conv(inputs, outputs, kernel=3, dilation=1, bias=True):
    return nn.Conv2d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, bias=bias)


def conv_norm_relu(inputs, outputs, dilation=1):
    convolution = conv(inputs, outputs, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def dncnn(channels=1, depth=17, width=64):
    middle = (conv_norm_relu(width, width) for _ in range(depth - 2))
    return Residual(conv(channels, width), nn.ReLU(inplace=True), *middle, conv(width, channels))


class DRUNet(nn.Module):
    """Zhang et al. 2021, at half its widths and depth: strided and transposed convolutions."""

    def __init__(self, channels=3, widths=(32, 64, 128, 256)):
        super().__init__()

        def blocks(n):
            body = ((conv(n, n, bias=False), nn.ReLU(True), conv(n, n, bias=False)) for _ in "12")
            return [Residual(*layers) for layers in body]

        pairs = list(itertools.pairwise(widths))
        self.head, self.tail = conv(channels, widths[0]), conv(widths[0], channels)
        self.down = nn.ModuleList(
            nn.Sequential(*blocks(a), nn.Conv2d(a, b, 2, 2)) for a, b in pairs
        )
        self.body = nn.Sequential(*blocks(widths[-1]))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(b, a, 2, 2), *blocks(a)) for a, b in pairs[::-1]
        )

    def forward(self, x):
        skips = [self.head(x)]
        for level in self.down:
            skips.append(level(skips[-1]))
        x = self.body(skips[-1])
        for level in self.up:
            x = level(x + skips.pop())
        return self.tail(x + skips.pop())


def ircnn(channels=1, width=64):
    """Zhang et al. 2017: dilated kernels."""
    middle = (conv_norm_relu(width, width, dilation) for dilation in (2, 3, 4, 3, 2))
    return Residual(conv(channels, width), nn.ReLU(inplace=True), *middle, conv(width, channels))


class NormalisedUNet(nn.Module):
    """The U-Net of microscopy tools: BatchNorm, bilinear upsampling."""

    def __init__(self, channels=1, width=32):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(conv_norm_relu(inputs, outputs), conv_norm_relu(outputs, outputs))

        self.down = nn.ModuleList([block(channels, width), block(width, 2 * width)])
        self.bottom = block(2 * width, 4 * width)
        self.up = nn.ModuleList([block(6 * width, 2 * width), block(3 * width, width)])
        self.tail = conv(width, channels, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            skips.append(level(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for level in self.up:
            x = F.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = level(torch.cat([x, skips.pop()], dim=1))
        return self.tail(x)


def ffdnet(channels=3, depth=12, width=96):
    """Zhang et al. 2018, without its map of the noise: all at half the resolution."""
    middle = (layer for _ in range(depth - 2) for layer in (conv(width, width), nn.ReLU(True)))
    body = conv(4 * channels, width), nn.ReLU(True), *middle, conv(width, 4 * channels)
    return nn.Sequential(nn.PixelUnshuffle(2), *body, nn.PixelShuffle(2))


class Gated(nn.Sequential):
    def forward(self, x):
        return x * super().forward(x)


def rcan(channels=1, width=32, groups=2, blocks=3):
    """Zhang et al. 2018, at the width that microscopy uses: attention over channels."""

    def block():
        squeeze = conv(width, width // 8, 1), nn.ReLU(True), conv(width // 8, width, 1)
        attention = Gated(nn.AdaptiveAvgPool2d(1), *squeeze, nn.Sigmoid())
        return Residual(conv(width, width), nn.ReLU(True), conv(width, width), attention)

    body = (Residual(*(block() for _ in range(blocks)), conv(width, width)) for _ in range(groups))
    return nn.Sequential(conv(channels, width), Residual(*body), conv(width, channels))


class REDNet(nn.Module):
    """Mao et al. 2016, in ten layers: transposed convolutions, and skips between mirrored ones."""

    def __init__(self, channels=1, width=64, depth=5):
        super().__init__()
        pairs = list(itertools.pairwise([channels, *[width] * depth]))
        self.encoder = nn.ModuleList(conv(a, b) for a, b in pairs)
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(b, a, 3, 1, 1) for a, b in pairs[::-1])

    def forward(self, x):
        skips = []
        for layer in self.encoder:
            skips.append(x)
            x = F.relu(layer(x))
        for layer in self.decoder:
            x, skip = layer(x), skips.pop()
            x = x + skip if len(skips) % 2 == 0 else x
            x = F.relu(x) if skips else x
        return x


class Dense(nn.Sequential):
    def forward(self, x):
        return torch.cat([x, super().forward(x)], dim=1)


def rdn(channels=3, width=64, growth=32, layers=4, blocks=2):
    """Zhang et al. 2020, in two short blocks: each layer reads all the earlier ones."""

    def block():
        dense = (Dense(conv(width + growth * n, growth), nn.ReLU()) for n in range(layers))
        return Residual(*dense, conv(width + growth * layers, width, 1))

    body = Residual(*(block() for _ in range(blocks)), conv(width, width))
    return Residual(conv(channels, width), body, conv(width, channels))


class CBDNet(nn.Module):
    """Guo et al. 2019, at half its widths: a noise estimator, then a U-Net that pools by means."""

    def __init__(self, channels=3, widths=(32, 64, 128)):
        super().__init__()

        def chain(*sizes):
            pairs = itertools.pairwise(sizes)
            return nn.Sequential(*(one for pair in pairs for one in (conv(*pair), nn.ReLU(True))))

        a, b, c = widths
        self.estimator = chain(channels, 16, 16, 16, 16, channels)
        self.down = nn.ModuleList(
            [chain(2 * channels, a, a), chain(a, b, b, b), chain(b, *[c] * 6)]
        )
        self.lift = nn.ModuleList([nn.ConvTranspose2d(c, b, 2, 2), nn.ConvTranspose2d(b, a, 2, 2)])
        self.up = nn.ModuleList([chain(b, b, b, b), chain(a, a, a)])
        self.tail = conv(a, channels, 1)

    def forward(self, image):
        skips = [self.down[0](torch.cat([image, self.estimator(image)], dim=1))]
        for level in self.down[1:]:
            skips.append(level(F.avg_pool2d(skips[-1], 2)))
        x = skips.pop()
        for lift, level in zip(self.lift, self.up, strict=True):
            x = level(lift(x) + skips.pop())
        return image + self.tail(x)


class ImageOnly(nn.Module):
    def __init__(self, name, channels, **options):
        super().__init__()
        self.network = NETWORKS[name](channels, **options)
        for parameter in self.network.parameters():
            if parameter.ndim == 4:
                nn.init.kaiming_normal_(parameter, nonlinearity="linear")

    def forward(self, x):
        return self.network(x)[0]


# By name: the builder and its image channels.
DESIGNS = {
    "dncnn17": (dncnn, 1),
    "b2ub_unet": (lambda: ImageOnly("b2ub-unet", 3), 3),
    "unet": (lambda: ImageOnly("unet", 1, uncertainty=True), 1),
    "default_student": (lambda: ImageOnly("unet", 1, uncertainty=True, summed=True), 1),
    "default_teacher": (lambda: ImageOnly("blind-spot", 1), 1),
    "drunet": (DRUNet, 3),
    "ircnn": (ircnn, 1),
    "normalised_unet": (NormalisedUNet, 1),
    "ffdnet": (ffdnet, 3),
    "rcan": (rcan, 1),
    "red_net": (REDNet, 1),
    "rdn": (rdn, 3),
    "cbdnet": (CBDNet, 3),
}
