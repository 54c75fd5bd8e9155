"""Scaled dot-product attention: softmax(scale · Q·Kᵀ + bias) · V.

`spine.py` finds the two matrix products and the softmax between them. `scores.py` follows the scores from one product
to the other, which shows the axes that hold the queries, the keys and the heads. `operands.py` follows Q, K and V back
and the result onward, and `arrangement.py` picks where the fold begins and ends. `bias.py` gathers the masks.

Axes are described by the *factors* of `graph/layout.py`. An operand is *packed* if its heads lie side by side on its
last axis, as in [batch, tokens, heads · width], and not on an axis of their own.
"""
