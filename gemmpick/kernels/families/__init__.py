"""One module for each kernel family: its instances, their legality, and their plan."""
