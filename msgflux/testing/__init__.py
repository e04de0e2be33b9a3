"""Fakes and checks for users' own tests."""

from msgflux.testing._gradients import check_gradients

__all__ = ["check_gradients"]
