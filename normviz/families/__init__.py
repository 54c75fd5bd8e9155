"""The families of folds."""
