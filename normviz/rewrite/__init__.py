"""What all families of folds are built on: findings, refusals, forms, and the rewriter that puts forms into a model."""
