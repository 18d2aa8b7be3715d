"""What several operations share: the parts of a kernel, its tiles, and its operands."""
