"""Traces PyTorch code into programs that a CPU kernel runs."""
