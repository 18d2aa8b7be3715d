"""A mixture-of-experts layer, as two problems that each get their own instance.

A pair is a token and one of its experts. `gate_up` sorts the pairs by expert and gives a row of
activations for each. `down` multiplies those rows, and sums each token's with their weights. Every
instance, and torch, passes on the same three tensors, so any two work together.
"""
