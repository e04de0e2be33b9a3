"""What other packages use of `tape`, and users do not."""

from msgflux.tape._tape import log_of, read_tape
