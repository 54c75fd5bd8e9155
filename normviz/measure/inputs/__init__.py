"""Inputs for a whole model: the user's own, and seeded ones that the graph suggests for the rest."""
