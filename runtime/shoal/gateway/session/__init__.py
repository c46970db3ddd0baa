"""A driver process that acts for one client. It unpickles none of the client's values."""
