"""Pure functions from a spec, what was observed and the time, to actions and a status."""
