"""Devices, Tensors and compiled Programs: the core, behind checks of what users pass."""
