"""Plain data that every process shares: ids, resources, specs, settings and errors."""
