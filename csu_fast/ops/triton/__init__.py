"""Triton kernels, for matrix-shaped work on a GPU. Imported only when one is used."""
