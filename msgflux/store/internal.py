"""What other packages use of `store`, and users do not."""

from msgflux.store._facts import TAPE_ID, conditions_of, facts_of, facts_of_tape
from msgflux.store._folder import BLOCK, Folder, absolute, is_tape_name, tape_names
from msgflux.store._index import Found, Index
from msgflux.store._query import Filters, Query
from msgflux.store._store import Catalog
from msgflux.store._writer import Writer
