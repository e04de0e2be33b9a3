"""What other packages use of `durable`, and users do not."""

from msgflux.durable._database import Database
from msgflux.durable._reading import run_of
from msgflux.durable._store import STATUSES, Row, rows
