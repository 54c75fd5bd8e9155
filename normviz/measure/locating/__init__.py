"""Find the nodes at which two runs diverge, by substituting the tensors of one into the other."""
