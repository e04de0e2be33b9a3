"""The samples with which NumPy's functions are registered, as functions of their random inputs."""

import operator

import numpy as np

import msgflux as mf
from msgflux.autodiff._dispatch import SAMPLES, numpy_name


def _set(a, index, values):
    if isinstance(a, mf.Tensor):
        return a.at[index].set(values)
    result = a.copy()
    result[index] = values
    return result


def _add(a, index, values):
    if isinstance(a, mf.Tensor):
        return a.at[index].add(values)
    result = a.copy()
    np.add.at(result, index, values)
    return result


# These are registered under the operators that they stand in for.
_UPDATES = {operator.setitem: _set, operator.iadd: _add}


class Case:
    """One sample. Called with arrays it is NumPy's function; with tensors, ours."""

    def __init__(self, function, number):
        self.name = f"{numpy_name(function)}-{number}"
        self.function = function
        self._sample = SAMPLES[function][number]
        self._seed = list(self.name.encode())

    def generator(self, stream=0):
        return np.random.default_rng([stream, *self._seed])

    def inputs(self, dtype=np.float64):
        """The same values in either dtype, so that the two can be compared."""
        generator, drawn = self.generator(), []

        def draw(*shape, low=-2, high=2):
            drawn.append(generator.uniform(low, high, shape).astype(np.float32).astype(dtype))
            return drawn[-1]

        self._run(draw)
        return drawn

    def __call__(self, *inputs):
        supply = iter(inputs)
        return self._run(lambda *shape, **limits: next(supply))

    def floats(self, *inputs):
        """The results through which a gradient could flow."""
        arrays = filter(is_array, members(self(*inputs)))
        return [result for result in arrays if result.dtype.kind == "f"]

    def _run(self, x):
        return self._sample(_UPDATES.get(self.function, self.function), x)


def is_array(value):
    return isinstance(value, mf.Tensor | np.ndarray | np.generic)


def members(result):
    return list(result) if isinstance(result, tuple | list) else [result]


CASES = [Case(function, n) for function in SAMPLES for n in range(len(SAMPLES[function]))]
