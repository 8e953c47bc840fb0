"""Mirrors of the record: TensorBoard, and Weights & Biases (W&B)."""
