"""A node's object store, and the client through which its processes use it."""
