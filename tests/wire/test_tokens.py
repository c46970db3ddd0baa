import uuid

import pytest

from securing import TokenVolume
from shoal.wire.credentials import Credentials
from shoal.wire.tokens import is_strong, new_token


@pytest.mark.parametrize("token", ["", "secret", "a" * 64, "password123" * 4, "01" * 9 + "2345"])
def test_a_short_or_repetitive_token_is_weak(token):
    assert not is_strong(token)


@pytest.mark.parametrize(
    "token",
    [new_token(), str(uuid.UUID(int=3**80)), "kP3_x9QzL0aVbN7-rT2mYw"],
    ids=["shoal", "uuid", "base64"],
)
def test_what_the_usual_tools_make_is_strong(token):
    assert is_strong(token)


def test_the_files_beat_the_variable_and_are_followed(tmp_path):
    volume = TokenVolume(tmp_path / "secret", "first\n")
    tokens = Credentials("variable", volume.env).tokens
    assert tokens.accepted() == ["first"]
    volume.set("second", "first\r", "", " third ")
    assert tokens.accepted() == ["second", "first", "third"]
    assert tokens.accepts("first") and not tokens.accepts("")
    volume.set("second")
    assert not tokens.accepts("first")


def test_the_last_token_stands_while_its_file_is_rewritten(tmp_path):
    (file := tmp_path / "token").write_text("first")
    credentials = Credentials("", {"SHOAL_TOKEN_FILE": str(file)})
    file.write_text("")
    assert credentials.token == "first"
    file.unlink()
    assert credentials.token == "first"


def test_a_weak_token_does_not_replace_a_strong_one(tmp_path, capsys):
    volume = TokenVolume(tmp_path / "secret", strong := new_token())
    credentials = Credentials("", volume.env)
    volume.set("hunter2")
    assert [credentials.token, credentials.token] == [strong, strong]
    said = capsys.readouterr().err
    assert said.count("too weak") == 1 and "hunter2" not in said


@pytest.mark.parametrize(
    ("environ", "words"),
    [
        ({"SHOAL_TOKEN_FILE": "/no/such/file"}, "SHOAL_TOKEN_FILE .* cannot be read"),
        ({"SHOAL_TOKEN_FILE": "/dev/null"}, "SHOAL_TOKEN_FILE .* is empty"),
        ({"SHOAL_ENCRYPTION": "of"}, "SHOAL_ENCRYPTION must be on or off"),
    ],
)
def test_a_bad_setting_is_named(environ, words):
    with pytest.raises(ValueError, match=words):
        Credentials("token", environ)
