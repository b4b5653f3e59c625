"""Training objectives: a network and a batch in, a loss out.

A batch is (N, layers · C + 1, H, W): each layer's C channels, then a mask of the real pixels.
"""
