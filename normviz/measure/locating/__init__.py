"""Find the nodes at which two runs part, by substituting the tensors of one into the other."""
