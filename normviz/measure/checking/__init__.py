"""The check: one model in several runs, each held against the unoptimized CPU or against saved tensors."""
