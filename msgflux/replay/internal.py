"""What other packages use of `replay`, and users do not."""

from msgflux.replay._choices import Choices
from msgflux.replay._inputs import comparable, fingerprint, fits
from msgflux.replay._matching import Match
from msgflux.replay._player import Player
from msgflux.replay._run import (
    ReplayOptions,
    check_whole,
    entry_to_replay,
    owner_of,
    paths_and_names,
    run_again,
)
from msgflux.replay._trial import Trial, in_evaluation
from msgflux.replay._types import Rebuilder
