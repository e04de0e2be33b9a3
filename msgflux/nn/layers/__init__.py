"""The numeric layers. `msgflux.nn` exports them.

One family to a file. A layer holds parameters and checks its input. Arithmetic that users can also
call without a layer is in `nn.functional`.
"""

__all__: list[str] = []
