"""Compiling and launching. Each backend has one kind of `Plan`."""
