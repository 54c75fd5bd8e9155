"""Copies of a model that are made to be measured, and never saved: in other arithmetic, nudged, steered or watched."""
