"""One module for each command, named after it, with a function `command`."""
