"""What the numeric layers share."""

from msgflux.nn._module import Module


class Layer(Module):
    """It never waits, and its result depends only on its input, its attributes and random draws."""

    blocking = False
    _traceable = True
