"""Training: the step, its engines, checkpoints, and the trained model."""
