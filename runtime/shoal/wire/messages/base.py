"""What all messages share."""

from msgspec import Struct


class Message(Struct, array_like=True, omit_defaults=True, gc=False):
    """Each subclass has an integer tag of its own, from its module's range."""
