"""`addend + alpha * a @ b` for a batch with a short K, as when peft adds LoRA to the experts."""
