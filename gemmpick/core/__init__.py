"""What every part knows of an operation. The selector imports this, so it stays light."""
