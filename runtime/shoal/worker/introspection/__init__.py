"""A process's answers about what it is doing. Loaded at the first such question."""
