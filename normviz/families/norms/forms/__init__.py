"""The ways to write a norm, an LRN, a Clip or a Conv, one file for each."""
