"""Optimizers, with PyTorch's arguments and arithmetic.

`_optimizer` checks the arguments and holds the groups. `_sgd` and `_adam` each add an update rule.
A `_group` has its own settings and state, and applies the rule. `_pack` lays its small parameters
end to end, so that the rule runs once for all. `_clip` stands alone.
"""

from msgflux.optim._adam import Adam, AdamW
from msgflux.optim._clip import clip_grad_norm_
from msgflux.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "clip_grad_norm_"]
