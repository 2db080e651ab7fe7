"""Training: the step, its two engines, checkpoints, and the trained model."""
