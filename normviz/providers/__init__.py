"""What is known of each execution provider, and the standard ops that stand in for those that it lacks."""
