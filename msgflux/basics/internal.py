"""What other packages use of `basics`, and users do not."""

from msgflux.basics._arguments import choice, count, finite, flag, number, positive
from msgflux.basics._callables import is_async, is_built_in, is_internal, name_of, positional_names
from msgflux.basics._files import atomic_create, atomic_write, create_private
from msgflux.basics._json import Json
from msgflux.basics._paths import join_path, relative
from msgflux.basics._sharing import make_private_folder, make_subfolder
from msgflux.basics._text import encodable, message_of, printable, shorten
