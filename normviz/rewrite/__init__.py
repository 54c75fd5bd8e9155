"""The ways to write a finding, one file each, and the rewriter that puts any choice of them into a model."""
