"""Runs a recorded call again, answering its external calls from the tape.

`_run` checks a tape and starts the call. The `Player` (`_player`) intercepts each call inside it:

1. `_matching` finds the call's entry, by key (`_recorded`) and by inputs (`_inputs`).
2. `_policy` says whether to answer the call, make it or stop, in the words of `_stops`. It goes by
   how the recorded calls ended (`_history`, `_outlived`), and by which effects are `_unused`.
3. `_choices` may lift a stop, and `_patience` waits for other tasks that may.
4. `_answers` gives what the entry holds, with the classes that `_types` finds.

`_metadata` restores the call's context, `_offline` watches the code between those calls, and
`_memory` keeps what a resume really did. `_trial` is what an evaluation adds to a replay.
"""

__all__: list[str] = []
