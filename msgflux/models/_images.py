"""Images, as parts of a message."""

import base64
import os
import re
from typing import Any

from msgflux.errors import ArgumentError, UsageError

_LARGEST = 64 * 2**20
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.DOTALL
)


def image_part(
    source: str | bytes | os.PathLike[str], *, detail: str | None = None
) -> dict[str, Any]:
    """An image, to put in the list that is a message's content.

    Args:
        source: A URL for the server to fetch, or a PNG, JPEG, GIF or WebP image as bytes or a
            `Path`, of up to 64 MiB. A string is never read as a path, since it may come from a
            client.
        detail: How closely to look, such as `"low"` or `"high"`.
    """
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            source = file.read(_LARGEST + 1)
    if isinstance(source, bytes):
        if not (match := _SIGNATURE.match(source)):
            raise ArgumentError("The image is not a PNG, JPEG, GIF or WebP. Convert it to one.")
        if len(source) > _LARGEST:
            raise ArgumentError(f"The image is larger than {_LARGEST // 2**20} MiB. Scale it down.")
        source = f"data:image/{match.lastgroup};base64,{base64.b64encode(source).decode()}"
    elif not isinstance(source, str):
        raise UsageError(f"An image is a URL, bytes or a Path, not {type(source).__name__}.")
    elif not source[:8].lower().startswith(("http://", "https://", "data:")):
        raise ArgumentError("An image's URL begins with http, https or data. For a file, use Path.")
    options = {} if detail is None else {"detail": detail}
    return {"type": "image_url", "image_url": {"url": source, **options}}
