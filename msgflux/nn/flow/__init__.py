"""Modules that decide when and how often other modules run. `msgflux.nn` exports them.

They call their steps as any user does, through `call_step` in `_base`. `_fan_out` is the one way to
run many calls at once, on the task group in `_tasks`, and `_retry_loop` the one way to try again.
Each other file holds the modules that it is named for.
"""

__all__: list[str] = []
