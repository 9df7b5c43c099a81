"""Derivatives, against PyTorch's autograd."""
