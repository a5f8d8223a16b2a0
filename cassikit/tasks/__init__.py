"""What the commands do: reconstruct, simulate, export, list and start a plugin."""
