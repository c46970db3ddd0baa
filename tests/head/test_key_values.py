from contextlib import closing, contextmanager
from types import SimpleNamespace

from shoal.head.journal import Journal
from shoal.head.journal_file import JournalFile
from shoal.head.key_values import KeyValues
from shoal.wire.head_session import read_answer
from shoal.wire.messages.head import KvDelete, KvPut


@contextmanager
def started(folder):
    with closing(JournalFile(str(folder))) as storage:
        journal = Journal(storage, lambda _: None)
        yield KeyValues(journal)
        journal.commit()


def ask(handler, request):
    answers = []
    handler(SimpleNamespace(send=answers.append), request)
    return read_answer(answers[0], bool | int)


def test_the_put_that_won_is_told_so_when_it_is_sent_again_after_a_restart(tmp_path):
    first, second = (KvPut("", b"leader", b"me", False, nonce) for nonce in (b"1", b"2"))
    with started(tmp_path) as values:
        assert ask(values.on_put, first) is False
    with started(tmp_path) as values:
        assert [ask(values.on_put, each) for each in (second, first)] == [True, False]
        ask(values.on_delete, KvDelete("", b"leader", False))
        assert [ask(values.on_put, each) for each in (second, first)] == [False, True]
