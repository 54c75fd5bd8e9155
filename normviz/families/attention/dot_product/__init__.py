"""Scaled dot-product attention: softmax(scale · Q·Kᵀ + bias) · V.

`spine.py` finds the two products and the softmax between them. `scores.py` follows the elements of the scores along
that way, which tells the axes of the queries, the keys and the heads. `operands.py` follows Q, K and V back and the
result onward, and `arrangement.py` picks where the fold begins and ends. `bias.py` gathers the masks.
"""
