"""Parse sizes and shapes as users type them, after a command-line flag or into a field of the inspector."""

from normviz.errors import NormvizError


def parse_dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.strip().isdecimal():
        raise NormvizError(f"'{text}' is not a name and a size, such as past=128")
    return name.strip(), int(size)


def parse_shape(text: str) -> tuple[str, list[int | str]]:
    name, equals, sizes = text.rpartition("=")
    if not name or not equals:
        raise NormvizError(f"'{text}' is not a name and a shape, such as x=1,3,H,W")
    listed = sizes.strip("[]() ,")
    parts = [part.strip() for part in listed.split(",")] if listed else []
    for part in parts:
        if not part or (part[0].isdigit() and not part.isdecimal() and part.replace(".", "").isalnum()):
            raise NormvizError(f"'{part}' in '{text}' is neither a whole number nor a name")
    return name.strip(), [int(part) if part.lstrip("-").isdecimal() else part for part in parts]
