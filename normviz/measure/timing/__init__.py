"""How long a model takes, as a whole and by node."""
