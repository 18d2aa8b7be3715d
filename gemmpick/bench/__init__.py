"""Picks against torch and the peers, live, in one run, with every result checked."""
