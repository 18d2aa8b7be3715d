"""A layer of experts with its backward, as six problems that each get their own instance.

`gate_up` and `down` are the forward. `gate_up` also keeps its sums from before the activation, and
no other rows are kept. `down_input` gives the gradient of those sums and of the routing weights,
`gate_up_input` that of the tokens, and `down_weight` and `gate_up_weight` those of the matrices.
Every instance, and torch, passes on the same tensors, so any six work together.
"""
