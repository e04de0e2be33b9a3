"""What other packages use of `ui`, and users do not."""

from msgflux.errors import MissingDependencyError

try:
    from msgflux.ui._server import serve
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("starlette", "uvicorn"):
        raise
    raise MissingDependencyError(
        "msgflux ui needs Starlette and uvicorn. Run `pip install starlette uvicorn`.",
        name=error.name,
    ) from error
