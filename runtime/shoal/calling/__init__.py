"""What remote functions and actors share: their options, placement, and bound calls."""
