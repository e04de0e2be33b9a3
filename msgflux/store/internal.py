"""What other packages use of `store`, and users do not."""

from msgflux.store._facts import facts_of
from msgflux.store._folder import BLOCK, Folder, tape_names
from msgflux.store._index import Found
from msgflux.store._query import Filters, Query
from msgflux.store._store import Catalog
from msgflux.store._writer import Writer
