"""The gateway's HTTP side: a page for people, and Ray's Jobs REST routes for programs."""
