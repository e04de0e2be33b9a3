"""A pipeline that writes to a ledger, for other processes to run.

python -m tests.support.durable_shop DATABASE LEDGER start|reply LEASE
"""

import os
import signal
import sys
import time
from pathlib import Path

import msgflux.nn as nn
from msgflux.durable import Approve, Runs


class Shop(nn.Module):
    def __init__(self, ledger):
        self.ledger = Path(ledger)
        self.reserve = nn.Lambda(self.write, external=True)
        self.pay = Approve(self.write)

    def write(self, line: str) -> str:
        with self.ledger.open("a") as file:
            file.write(f"{line}\n")
        return line

    def forward(self, order: str) -> str:
        self.reserve(f"reserve {order}")
        if fate := os.environ.get("FATE"):
            signal.raise_signal(getattr(signal, fate))
        self.reserve(f"pack {order}")
        return self.pay(f"pay {order}")


def runs_of(database, ledger, lease=1):
    return Runs(Shop(ledger), database, lease=lease)


if __name__ == "__main__":
    database, ledger, action, lease = sys.argv[1:]
    runs = runs_of(database, ledger, float(lease))
    questions = runs.get("a").questions if action == "reply" else ()
    print("ready", flush=True)
    time.sleep(max(float(input()) - time.time(), 0))
    run = runs.reply("a", questions[0].id, True) if questions else runs.start("a", "tea")
    print(run.status)
