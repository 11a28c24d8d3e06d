"""What Inspect AI and Harbor share: a sandbox that stands in for a Docker container."""
