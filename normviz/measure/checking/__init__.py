"""The check: run one model in several ways, and compare each with the unoptimized CPU or with saved tensors."""
