"""`ray._private.authentication.authentication_utils`."""


def is_token_auth_enabled() -> bool:
    """Ray's tokens are not in use. Shoal's token guards Shoal's own ports."""
    return False
