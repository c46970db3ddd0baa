"""A process as the owner of tasks and objects. Pure logic: no socket, thread or clock."""
