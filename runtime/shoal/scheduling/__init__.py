"""Where work goes. Pure policy: no socket, thread or clock."""
