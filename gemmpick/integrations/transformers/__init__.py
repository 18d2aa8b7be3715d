"""transformers' layers. They are known by name, so that transformers is never imported here."""
