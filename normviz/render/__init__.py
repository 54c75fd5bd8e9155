"""Subgraphs, plots and lessons as SVG and HTML. Text from a model is always escaped."""
