"""`ray._private.client_mode_hook`."""

# Programs read it to avoid what Ray Client cannot do. Shoal's client does what a driver does.
is_client_mode_enabled = False
