"""Raise the standard opset of a model."""
