from shoal.head.ended import Ended


def test_a_failure_outlasts_any_number_of_later_successes():
    ended, forgotten = Ended(4), []
    for key in b"Aabcdefg":
        ended.add(bytes([key]), failed=chr(key).isupper())
        forgotten.append(ended.take_surplus())
    assert forgotten == [None] * 4 + [b"a", b"b", b"c", b"d"]


def test_failures_beyond_half_of_the_room_push_out_each_other():
    ended = Ended(4)
    for key in b"abABC":
        ended.add(bytes([key]), failed=chr(key).isupper())
    assert ended.take_surplus() == b"A"
