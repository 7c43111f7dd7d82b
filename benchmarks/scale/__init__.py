"""Time and memory on large inputs."""
