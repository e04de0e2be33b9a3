"""What other packages use of `effects`, and users do not."""

from msgflux.effects._attempts import FallbackBranches, RaceBranches, RetryAttempts, one_shot_among
from msgflux.effects._doubt import causes_of, is_in_doubt
from msgflux.effects._elsewhere import Elsewhere, Witness
from msgflux.effects._enclosures import (
    Effect,
    Idempotent,
    effect_of,
    enclosure,
    is_declared_idempotent,
    label_of,
    unenclosed,
)
from msgflux.effects._idempotency import KeySource, seed_of
from msgflux.effects._likeness import digest_of_inputs, target_of
