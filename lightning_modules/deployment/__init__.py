"""Inference on images of any size, and export to ONNX."""
