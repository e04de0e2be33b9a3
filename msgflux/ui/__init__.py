"""The pages of `msgflux ui`. This package needs `pip install starlette uvicorn`.

`_server` listens, `_guard` lets in only the user who started it, and `_app` has the routes. They
give JSON from a `_folder` of tapes or a saved `_report`, whose files `_tapes` opens. The scripts in
`pages/` draw that, and `main.js` says which does what. The viewer is that of `msgflux.views`.
"""

__all__: list[str] = []
