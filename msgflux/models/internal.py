"""What other packages use of `models`, and users do not."""

from msgflux.models._wire import Messages, message_list
