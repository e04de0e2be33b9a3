"""Dotted paths, such as `router.layers.0`."""


def join_path(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def relative(path: str, base: str) -> str | None:
    """`path` as seen from `base`, or `None` if it is not below it."""
    if not base or path == base:
        return path[len(base) :]
    return path[len(base) + 1 :] if path.startswith(base + ".") else None
