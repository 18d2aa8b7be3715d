"""The activations that gemmpick's experts have."""

CLAMPED_SWIGLU = "clamped_swiglu"  # gpt-oss's, whose gate has every other row of the matrix
# By transformers' names for them.
ACTIVATIONS = {
    "relu": "relu",
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_tanh", "gelu_new", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
}
