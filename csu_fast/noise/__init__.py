"""Noise models: estimating them from noisy images, and drawing from them."""
