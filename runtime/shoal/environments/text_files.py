"""Text files as editors and shells save them."""


def decode(content: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32. A byte that is not UTF-8 stands for itself, as in a file's name."""
    from json import detect_encoding

    try:
        return content.decode(detect_encoding(content), "surrogateescape")
    except UnicodeError as error:
        raise ValueError(f"{name} cannot be read as text: {error}.") from None
