"""Checks that an installed gemmpick runs one of its kernels under torch, in Triton's interpreter.

With the argument `enable` it calls `gemmpick.enable()`; without, GEMMPICK_ENABLE must be set.
"""

import sys

import torch

import gemmpick

x, weight = torch.randn(8, 64).half(), torch.randn(1001, 64).half()
expected = (x[:, None].float() * weight.float()).sum(-1).half()
if sys.argv[1:] == ["enable"]:
    gemmpick.enable()
torch.testing.assert_close(torch.nn.functional.linear(x, weight), expected, atol=0.02, rtol=0.01)
print(coverage := gemmpick.coverage())
if not any(row.instance for row in coverage):
    sys.exit("no kernel of gemmpick's ran")
