"""Feeding a training loop: the order of rows, its division among ranks, and the loader."""
