"""Measure what forms do to outputs and speed, and return data. ONNX Runtime runs in a worker process."""
