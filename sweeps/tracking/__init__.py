"""Mirroring the record to Weights & Biases (W&B)."""
