"""How the solver reaches its rows: partitions, samples and column statistics."""
