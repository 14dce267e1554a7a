"""What a model minimises, and the schedules and truncations of the optimizers."""
