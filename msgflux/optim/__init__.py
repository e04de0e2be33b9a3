"""Optimizers, with PyTorch's arguments and arithmetic.

`_optimizer` holds the parameters, settings and state. `_sgd` and `_adam` each add an update rule.
`_pack` lays small parameters end to end, so that the rule runs once for all. `_clip` stands alone.
"""

from msgflux.optim._adam import Adam, AdamW
from msgflux.optim._clip import clip_grad_norm_
from msgflux.optim._sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "clip_grad_norm_"]
