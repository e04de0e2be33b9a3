"""Whether a call that raised may have had its effect all the same."""

from collections.abc import Iterator

# By name, so that no library is imported, and so that an error from a tape is judged alike.
_NEVER_SENT = {
    "httpx": {"ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "LocalProtocolError"},
    "requests": {"ConnectTimeout", "ProxyError"},
}
_CUT_OFF = {
    "builtins": {
        *("TimeoutError", "ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError")
    },
    "httpx": {"ReadError", "ReadTimeout", "WriteError", "WriteTimeout", "ProtocolError"},
    "requests": {"ReadTimeout", "ChunkedEncodingError", "ContentDecodingError"},
    "aiohttp": {"ServerDisconnectedError", "ClientPayloadError"},
    "http": {"IncompleteRead", "BadStatusLine"},
    "urllib3": {"ProtocolError", "ReadTimeoutError"},  # which requests puts in a ConnectionError
}


def is_in_doubt(error: BaseException, handling: BaseException | None = None) -> bool:
    """The first that tells decides: the error itself, and then each of its causes in turn.

    Args:
        error: What the call raised.
        handling: The exception that its caller was handling, which is no cause of this one.
    """
    seen, stack = {id(handling)}, [error]
    while stack:
        one = stack.pop()
        if id(one) not in seen:
            seen.add(id(one))
            verdict = _verdict(one, is_cause=one is not error)
            if verdict:
                return True
            if verdict is None:
                stack += causes_of(one)
    return False


def causes_of(error: BaseException) -> Iterator[BaseException]:
    """What led to an error directly, also where `raise ... from None` has hidden it."""
    if (cause := error.__cause__ or error.__context__) is not None:
        yield cause
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    yield from (member for member in members if isinstance(member, BaseException))


def _verdict(error: BaseException, is_cause: bool) -> bool | None:
    if (stated := getattr(error, "in_doubt", None)) is not None:
        return bool(stated)
    if not (is_cause or isinstance(error, Exception)):
        return True  # it was cancelled, or the process is ending
    if isinstance(status := _status_of(error), int):  # after a 2xx, only the reading has failed
        return 200 <= status < 300 or (status >= 500 and status != 503)
    for cls in type(error).__mro__:
        library = cls.__module__.partition(".")[0].removesuffix("2")  # httpx2 has httpx's names
        if cls.__name__ in _NEVER_SENT.get(library, ()):
            return False
        if cls.__name__ in _CUT_OFF.get(library, ()):
            return True
    return None


def _status_of(error: BaseException) -> object:
    if type(error).__module__.partition(".")[0] in ("aiohttp", "urllib"):
        return getattr(error, "status", None)
    return getattr(getattr(error, "response", None), "status_code", None)
