"""What runs inside a driver or a worker."""
