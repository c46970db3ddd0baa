"""Reading the stacks of a node's processes, with or without their help."""
