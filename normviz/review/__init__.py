"""The state that every front end works through: matches, decisions, snapshots, undo and stored results."""
