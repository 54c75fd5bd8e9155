"""Rotary embeddings, which turn each pair (a, b) of a head's channels into (a·cos − b·sin, b·cos + a·sin).

A head has a fixed size, so `elements.py` can follow each of its channels through the nodes. `rotation.py` checks that
the result is such a rotation, and `tables.py` that both channels of a pair meet the same cosine and the same sine.
"""
