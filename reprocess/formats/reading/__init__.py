"""What the readers of all formats share: byte access, limits and sample formats."""
