"""These kernels pretrain and adapt networks, mixtures and linear models."""
