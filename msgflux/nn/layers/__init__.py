"""The numeric layers. `msgflux.nn` exports them."""

__all__: list[str] = []
