"""Matches, decisions, snapshots, undo and stored results: what every front end works through."""
