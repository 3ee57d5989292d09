"""Types and values: features, exact widening, and Arrow to and from Python, NumPy and torch."""
