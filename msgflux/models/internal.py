"""What other packages use of `models`, and users do not."""

from msgflux.models._answers import json_in
from msgflux.models._attributes import USAGE_ATTRIBUTES, usage_attributes
from msgflux.models._wire import Messages, message_list
