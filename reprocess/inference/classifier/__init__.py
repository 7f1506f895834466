"""The multi-input classifier and its inputs."""
