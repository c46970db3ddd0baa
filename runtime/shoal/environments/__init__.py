"""The format of runtime environments and their packages, for callers and nodes alike."""
