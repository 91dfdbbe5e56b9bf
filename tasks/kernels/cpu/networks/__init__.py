"""Kernels that pretrain and adapt networks, mixtures and linear models."""
