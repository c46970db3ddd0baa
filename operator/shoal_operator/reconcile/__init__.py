"""The thin shells that observe, call a plan, and perform it."""
