"""Training objectives: a network and a batch in, a loss out. docs/methods.md describes them."""

from csu_fast.methods import blind2unblind, blind_spot, neighbour, noise2void, paired, recorruption
from csu_fast.methods.base import Method

METHODS: dict[str, Method] = {
    "laine": blind_spot.LAINE,
    "n2v": noise2void.N2V,
    "n2v2": noise2void.N2V2,
    "struct-n2v": noise2void.STRUCT_N2V,
    "nbr": neighbour.NEIGHBOR2NEIGHBOR,
    "b2ub": blind2unblind.BLIND2UNBLIND,
    "r2r": recorruption.R2R,
    "noisier2noise": recorruption.NOISIER2NOISE,
    "n2n": paired.NOISE2NOISE,
    "supervised": paired.SUPERVISED,
}
