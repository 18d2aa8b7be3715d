"""`learn`: checking and timing a kernel's configs in a worker, and training its selector."""
