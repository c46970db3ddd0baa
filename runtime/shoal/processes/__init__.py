"""The entry points of a node's processes, which put the engine's parts together."""
