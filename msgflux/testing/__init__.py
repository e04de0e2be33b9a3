"""Fakes and checks for users' own tests.

It is also a pytest plugin, loaded only on request: `pytest_plugins = ["msgflux.testing"]`.
PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING

from msgflux.testing._gradients import check_gradients

__all__ = ["ScriptedModel", "check_gradients"]

pytest_plugins = ["msgflux.testing._plugin"]

if TYPE_CHECKING:
    from msgflux.testing._scripted import ScriptedModel
else:

    def __getattr__(name):
        if name != "ScriptedModel":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from msgflux.testing._scripted import ScriptedModel  # late: it imports pydantic and httpx

        return ScriptedModel
