"""The pipeline on tests/samples/tape-v*-checkouts.jsonl. Its shape must stay as it was recorded.

Each file has three runs, for the customers "bug", "refused" and "unsure".
"""

from collections import Counter
from contextlib import suppress

import msgflux.nn as nn


class Outside(nn.Module):
    """Notes each call, and raises the error that it has for that customer, if any."""

    external = True
    get_key = staticmethod(str)  # version 2 was recorded with `mf.idempotency_key`

    def __init__(self, made, label, **errors):
        self.made, self.label, self.errors = made, label, errors

    def settings(self):
        return {"label": self.label}

    def forward(self, customer, basket):
        self.made.append(self.label)
        self.key = self.get_key()
        if customer in self.errors:
            raise self.errors[customer]
        basket.append(self.label)
        return Counter(self.label)


class Checkout(nn.Module):
    """Unless `mended`, each customer's run fails in its own way."""

    def __init__(self, *, mended=True):
        self.made, self.mended = [], mended
        errors = {} if mended else {"refused": ConnectionRefusedError(), "unsure": TimeoutError()}
        self.voucher = Outside(self.made, "voucher", bug=KeyError("expired"))
        self.charge = Outside(self.made, "charge", **errors)
        self.ship = Outside(self.made, "ship")

    def forward(self, customer):
        with suppress(KeyError):
            self.voucher(customer, [])
        charged = self.charge(customer, basket := [])
        if not self.mended:
            raise ValueError("a bug")
        self.ship(customer, [])
        return charged, basket
