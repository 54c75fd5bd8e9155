"""Measure what folds do to outputs and speed. ONNX Runtime runs in a worker process, never in this one."""
