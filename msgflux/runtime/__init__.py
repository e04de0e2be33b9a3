"""The state of a run, and the bridge between threads and event loops.

Its public names are exported from `msgflux` itself.
"""

__all__: list[str] = []
