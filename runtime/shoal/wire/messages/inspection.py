"""Asking running processes what they know, for the state API. Tags 190-229."""
