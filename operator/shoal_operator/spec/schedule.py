"""A cron schedule, with the syntax and the times of a Kubernetes CronJob.

Python's cron libraries follow Vixie cron where Kubernetes does not. Here, as there:

- A time that the clocks skip is not run, and one that they repeat is run twice.
- A day must match both day fields if either is `*` or `?`, and else one of them. `*/2` is no `*`.
- `5/10` goes from 5 to the field's end, and Sunday is only 0.
- `@every 1h30m` counts from the last run.
"""

from __future__ import annotations

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from shoal_operator.spec.fields import InvalidSpec

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_UNITS_NS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})(ns|us|µs|ms|s|m|h)"
_LONGEST_INTERVAL_S = 2**63 // 10**9
_HORIZON_DAYS = 9 * 366  # the 29th of February can be eight years away


@dataclass(frozen=True)
class _Field:
    title: str
    low: int
    high: int
    names: str = ""

    def read(self, text: str) -> tuple[frozenset[int], bool]:
        """Its values, and whether it has a `*`."""
        values: set[int] = set()
        star = False
        for part in list(filter(None, text.split(","))) or [text]:
            found = re.fullmatch(r"(?:([*?])|(\w+)(?:-(\w+))?)(?:/([0-9]{1,9}))?", part, re.ASCII)
            if found is None:
                raise ValueError(f"the {self.title} {part!r} is no value, range or step")
            whole, first, last, step = found.groups()
            start = self.low if whole else self._value(first)
            end = self._value(last) if last else self.high if whole or step else start
            if start > end:
                raise ValueError(f"the {self.title} {part!r} runs backwards")
            if step and not int(step):
                raise ValueError(f"the {self.title} {part!r} has a step of 0")
            values.update(range(start, end + 1, int(step or 1)))
            star |= bool(whole) and int(step or 1) == 1
        return frozenset(values), star

    def _value(self, text: str) -> int:
        if text.lower() in (names := self.names.split()):
            return self.low + names.index(text.lower())
        if not re.fullmatch("[0-9]{1,9}", text) or not self.low <= int(text) <= self.high:
            named = f", or {names[0]} to {names[-1]}" if names else ""
            raise ValueError(f"the {self.title} {text!r} is not {self.low} to {self.high}{named}")
        return int(text)


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of the week", 0, 6, "sun mon tue wed thu fri sat"),
)


@dataclass(frozen=True)
class Interval:
    seconds: int

    def after(self, since: int) -> Iterator[int]:
        return iter(range(since + self.seconds, 2**40, self.seconds))

    def latest(self, since: int, now: int) -> int | None:
        return now - (now - since) % self.seconds if now >= since + self.seconds else None


@dataclass(frozen=True)
class Calendar:
    minutes: frozenset[int]
    hours: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]
    weekdays: frozenset[int]
    either_day: bool
    zone: tzinfo

    def after(self, since: int) -> Iterator[int]:
        """The times in order, in seconds since the epoch."""
        first = datetime.fromtimestamp(since, self.zone).date()
        for days in range(_HORIZON_DAYS):
            yield from (each for each in _times_on(self, first + timedelta(days)) if each > since)

    def latest(self, since: int, now: int) -> int | None:
        """The last time after `since` that has come. It costs the same however many have."""
        first, last = (datetime.fromtimestamp(each, self.zone).date() for each in (since, now))
        for days in range(min((last - first).days + 1, _HORIZON_DAYS)):
            if come := [t for t in _times_on(self, last - timedelta(days)) if since < t <= now]:
                return come[-1]
        return None

    def has_day(self, day: date) -> bool:
        matches = day.day in self.days, day.isoweekday() % 7 in self.weekdays
        return day.month in self.months and (any if self.either_day else all)(matches)


Schedule = Interval | Calendar


def _times_on(schedule: Calendar, day: date) -> list[int]:
    times: set[int] = set()
    for hour in schedule.hours if schedule.has_day(day) else ():
        for minute in schedule.minutes:
            wall = datetime(day.year, day.month, day.day, hour, minute, tzinfo=schedule.zone)
            first, second = int(wall.timestamp()), int(wall.replace(fold=1).timestamp())
            if first <= second:  # they are the other way round for a time that is skipped
                times.update((first, second))
    return sorted(times)


def read_schedule(text: str, zone_name: str) -> Schedule:
    zone = _read_zone(zone_name)
    try:
        return _read(text.strip(), zone)
    except ValueError as error:
        raise InvalidSpec(f"spec.schedule {text!r}: {error}.") from None


def _read_zone(name: str) -> tzinfo:
    try:
        if name.lower() not in ("local", "localtime"):  # the operator's, which no user can see
            return ZoneInfo(name) if name else timezone.utc
    except (KeyError, ValueError, OSError):
        pass
    raise InvalidSpec(f"spec.timeZone {name!r} is no time zone's name, such as Europe/Paris.")


def _read(text: str, zone: tzinfo) -> Schedule:
    if "TZ=" in text:
        raise ValueError("name the time zone in spec.timeZone")
    if text.startswith("@every "):
        return _interval(text.removeprefix("@every ").strip())
    if text.startswith("@") and text not in _MACROS:
        raise ValueError(f"the macros are {', '.join(_MACROS)} and @every")
    words = _MACROS.get(text, text).split()
    if len(words) != len(_FIELDS):
        titles = ", ".join(field.title for field in _FIELDS)
        raise ValueError(f"it needs five fields ({titles}), and has {len(words)}")
    read = [field.read(word) for field, word in zip(_FIELDS, words, strict=True)]
    (minutes, _), (hours, _), (days, any_day), (months, _), (weekdays, any_weekday) = read
    if any_weekday and min(days) > max(calendar.monthrange(2000, month)[1] for month in months):
        raise ValueError("no year has that day")
    return Calendar(minutes, hours, days, months, weekdays, not (any_day or any_weekday), zone)


def _interval(text: str) -> Interval:
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is no duration, such as 1h30m. The longest unit is h")
    parts = re.findall(_DURATION_PART, text)
    seconds = sum(round(float(number) * _UNITS_NS[unit]) for number, unit in parts) // 10**9
    if seconds > _LONGEST_INTERVAL_S:
        raise ValueError(f"{text!r} is too long")
    return Interval(max(seconds, 1))
