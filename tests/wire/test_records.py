import os

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shoal.wire import records
from shoal.wire.records import Records

KEY = os.urandom(records.KEY_BYTES)


@pytest.fixture(autouse=True, params=[records._DECRYPTS_IN_PLACE, False])
def either_way_to_decrypt(request, monkeypatch):
    monkeypatch.setattr(records, "_DECRYPTS_IN_PLACE", request.param)


def read(reader, record):
    header, body = record
    plain = bytearray(records.plain_bytes(header))
    reader.decrypt_into(body, memoryview(plain))
    return plain


def test_equal_records_look_different_and_are_read_through_changes_of_key(monkeypatch):
    monkeypatch.setattr(records, "_RECORDS_PER_KEY", 3)
    writer, reader = Records(KEY), Records(KEY)
    sent = [writer.encrypt(b"the same words") for _ in range(10)]
    assert len({body[:14] for _, body in sent} | {b"the same words"}) == 11
    assert [read(reader, record) for record in sent] == [b"the same words"] * 10


def test_a_key_serves_only_its_share_of_records(monkeypatch):
    monkeypatch.setattr(records, "_RECORDS_PER_KEY", 3)
    writer, first = Records(KEY), AESGCM(KEY)
    sent = enumerate((writer.encrypt(b"words") for _ in range(5)), 1)
    under_first = [
        body == first.encrypt(number.to_bytes(12, "big"), b"words", header)
        for number, (header, body) in sent
    ]
    assert under_first == [True, True, True, False, False]


def test_a_change_to_any_byte_is_noticed():
    header, body = Records(KEY).encrypt(b"words")
    for index in range(len(body)):
        changed = bytearray(body)
        changed[index] ^= 1
        with pytest.raises(ConnectionError, match="changed on the way"):
            read(Records(KEY), (header, changed))


@pytest.mark.parametrize("order", [(0, 0), (0, 2)])
def test_a_repeated_or_missing_record_is_noticed(order):
    writer, reader = Records(KEY), Records(KEY)
    sent = [writer.encrypt(b"words") for _ in range(3)]
    assert read(reader, sent[order[0]]) == b"words"
    with pytest.raises(ConnectionError):
        read(reader, sent[order[1]])


def test_no_room_is_made_for_a_record_that_claims_to_be_huge():
    with pytest.raises(ConnectionError):
        records.plain_bytes(records.HEADER.pack(records.MOST_PLAIN_BYTES + 1))
