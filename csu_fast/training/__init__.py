"""From noisy images to a model: one loop, run over the stages of a method."""
