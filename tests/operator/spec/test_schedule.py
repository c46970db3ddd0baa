import itertools
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from shoal_operator.spec.fields import InvalidSpec
from shoal_operator.spec.schedule import read_schedule

NEW_YORK = "America/New_York"


@pytest.mark.parametrize(
    ("text", "zone", "since", "times"),
    [
        ("@weekly", "UTC", "01-01", "01-04 00:00, 01-11 00:00"),
        ("@monthly", "Asia/Kolkata", "01-01", "02-01 00:00, 03-01 00:00"),
        ("@every 1h30m", "UTC", "01-01 00:07", "01-01 01:37, 01-01 03:07"),
        ("50/5 9 ? JAN-feb Mon,fri", "UTC", "01-01", "01-02 09:50, 01-02 09:55, 01-05 09:50"),
        ("0 0 13 * 5", "UTC", "01-08", "01-09 00:00, 01-13 00:00, 01-16 00:00"),
        ("0 0 */10 * 1", "UTC", "01-02", "01-05 00:00, 01-11 00:00, 01-12 00:00"),
        ("0 0 */1 * 1", "UTC", "01-02", "01-05 00:00, 01-12 00:00"),
        ("0 0 * * 5/2", "UTC", "01-01", "01-02 00:00, 01-09 00:00"),
        ("0 0 31 * *", "UTC", "02-01", "03-31 00:00, 05-31 00:00"),
        ("30 2 * * *", NEW_YORK, "03-07", "03-07 02:30, 03-09 02:30"),
        ("30 1 * * *", NEW_YORK, "11-01", "11-01 01:30, 11-01 01:30, 11-02 01:30"),
        ("@daily", "America/Santiago", "09-05 12:00", "09-07 00:00"),
    ],
)
def test_a_schedule_has_the_times_that_kubernetes_gives_it(text, zone, since, times):
    start = datetime.fromisoformat(f"2026-{since}").replace(tzinfo=ZoneInfo(zone))
    wanted = times.split(", ")
    found = itertools.islice(read_schedule(text, zone).after(int(start.timestamp())), len(wanted))
    assert [f"{datetime.fromtimestamp(t, ZoneInfo(zone)):%m-%d %H:%M}" for t in found] == wanted


def test_the_next_leap_day_is_found_across_a_century():
    since = int(datetime.fromisoformat("2096-03-01T00:00+00:00").timestamp())
    found = next(read_schedule("0 0 29 2 *", "").after(since))
    assert found == datetime.fromisoformat("2104-02-29T00:00+00:00").timestamp()


@pytest.mark.parametrize("seed", range(20))
def test_the_times_are_the_minutes_at_which_the_clock_matches(seed):
    rng = random.Random(seed)
    name, change = rng.choice(
        [
            (NEW_YORK, "03-08"),
            (NEW_YORK, "11-01"),
            ("Australia/Lord_Howe", "04-05"),
            ("Pacific/Chatham", "09-27"),
            ("America/Havana", "11-01"),
            ("America/Santiago", "04-05"),
        ]
    )
    minutes, hours = rng.sample(range(60), 4), [*rng.sample(range(4), 3), 23]
    schedule = read_schedule(
        " ".join(",".join(map(str, f)) for f in (minutes, hours, *"***")), name
    )
    start = int(datetime.fromisoformat(f"2026-{change}T00:00+00:00").timestamp()) - 86400
    since, now = start + rng.randrange(3600), start + rng.randrange(2 * 86400, 3 * 86400)
    clock = ((t, datetime.fromtimestamp(t, ZoneInfo(name))) for t in range(start, now + 1, 60))
    wanted = [t for t, wall in clock if t > since and wall.minute in minutes and wall.hour in hours]
    assert list(itertools.takewhile(lambda t: t <= now, schedule.after(since))) == wanted
    assert schedule.latest(since, now) == wanted[-1] and not schedule.latest(wanted[-1], now)


def test_any_text_is_read_or_refused():
    rng, read = random.Random(0), 0
    pieces = ["*"] * 30 + [*"01579?/-,²", "", "jan", "SAT", "60", "9" * 5000]
    for _ in range(1000):
        text = " ".join(
            "".join(rng.choices(pieces, k=rng.choice([1] * 6 + [2, 3]))) for _ in range(5)
        )
        try:
            schedule = read_schedule(text.replace("*", "1", 1), "")
        except InvalidSpec as error:
            assert str(error).startswith("spec.schedule")
        else:
            read += next(schedule.after(1_800_000_000)) > 1_800_000_000
    assert read > 50


@pytest.mark.parametrize(
    ("text", "zone", "words"),
    [
        ("0 * * * * *", "", "five fields"),
        ("0 0 * * 7", "", "day of the week '7' is not 0 to 6, or sun to sat"),
        ("0 0 L * *", "", "day of the month 'L'"),
        ("0 22-2 * * *", "", "runs backwards"),
        ("*/0 * * * *", "", "step of 0"),
        ("0 0 30 2 *", "", "no year has that day"),
        ("@reboot", "", "the macros are"),
        ("@every 1d", "", "no duration"),
        ("CRON_TZ=UTC 0 * * * *", "", "spec.timeZone"),
        *(
            ("@daily", zone, "no time zone's name")
            for zone in ("Mars/A", "Local", "../x", "Europe")
        ),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(text, zone, words):
    with pytest.raises(InvalidSpec, match=words):
        read_schedule(text, zone)
