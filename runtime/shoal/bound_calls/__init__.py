"""What `.bind` returns. `shoal.dag` exports these nodes, and adds inputs, outputs and compiling."""
