"""Runs a recorded call again, answering its external calls from the tape.

`_run` checks a tape and starts the call. The `Player` (`_player`) intercepts each call inside it,
and finds its entry by key (`_recorded`) and by inputs (`_inputs`). `_answers` gives what the entry
holds, with the classes that `_types` finds. `_refusals` and `_effects` say why a call must stop.
"""

__all__: list[str] = []
