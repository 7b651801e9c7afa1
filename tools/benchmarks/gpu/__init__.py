"""What `make gpu-bench` is made of."""
