"""Modules that decide when and how often other modules run. `msgflux.nn` exports them."""

__all__: list[str] = []
