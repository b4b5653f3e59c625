"""Image files and arrays as lazy series of planes. Knows nothing of torch."""
