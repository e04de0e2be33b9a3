"""Dates and times, in and out of snapshots."""

import datetime as dt
import zoneinfo
from contextlib import suppress
from typing import Any

from msgflux.basics.internal import Json
from msgflux.values._reader import Tagged

MOMENTS = {kind.__name__: kind for kind in (dt.datetime, dt.date, dt.time)}


def encode_moment(value: Any) -> Json:
    data: dict[str, Json] = {"$": type(value).__name__, "value": value.isoformat()}
    zone = getattr(value, "tzinfo", None)
    if key := getattr(zone, "key", None):
        data["zone"] = key
    elif type(zone) is dt.timezone and value.tzname() != str(dt.timezone(value.utcoffset())):
        data["zone_name"] = value.tzname()
    return {**data, "fold": 1} if getattr(value, "fold", 0) else data


def decode_moment(data: Tagged) -> object:
    moment: Any = MOMENTS[data["$"]].fromisoformat(data["value"])
    moment = moment.replace(fold=1) if data.get("fold") else moment
    if "zone_name" in data:
        return moment.replace(tzinfo=dt.timezone(moment.utcoffset(), data["zone_name"]))
    if "zone" in data:
        with suppress(zoneinfo.ZoneInfoNotFoundError):  # the offset still gives the same instant
            zoned = moment.replace(tzinfo=(zone := zoneinfo.ZoneInfo(data["zone"])))
            # They differ if the zone's rules have changed, or in a version 1 file's repeated hour.
            return zoned if zoned.utcoffset() == moment.utcoffset() else moment.astimezone(zone)
    return moment
