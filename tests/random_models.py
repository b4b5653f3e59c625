import torch

import csu_fast


def random_model(config=None, **networks):
    """Needs no training, and changes an image as much as a trained model does."""
    with torch.no_grad():
        for network in networks.values():
            for parameter in network.parameters():
                parameter.normal_(0, 0.1)
    return csu_fast.Model(networks, config or {}, [], torch.device("cpu"))
