"""What other packages use of `store`, and users do not."""

from msgflux.store._folder import BLOCK, Folder
from msgflux.store._writer import Writer
