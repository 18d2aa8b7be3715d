"""Patch a Hugging Face model, and see the picks. Needs transformers; downloads nothing."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import gemmpick

device = "cuda" if torch.cuda.is_available() else "cpu"
model = GPT2LMHeadModel(GPT2Config(n_layer=2)).to(device, torch.bfloat16).eval()
tokens = torch.randint(50257, (8, 1), device=device)

with torch.inference_mode():
    before = model(tokens).logits
    gemmpick.patch(model)
    gemmpick.warm_up(model)
    after = model(tokens).logits

print(gemmpick.coverage())
print("largest change in a logit:", (after - before).abs().max().item())
