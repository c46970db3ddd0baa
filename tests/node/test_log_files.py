import os

import pytest

from shoal.node.log_files import names_in, read
from shoal.wire.reports import LogRequest


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize("count", [0, 1, 2, 9_999, 30_000, 30_001])
def test_the_tail_is_the_last_lines(tmp_path, ending, count):
    text = "\n".join(f"line {number}" for number in range(30_000)) + ending
    (tmp_path / "a").write_text(text)
    expected = "".join(text.splitlines(keepends=True)[-count:]) if count else ""
    assert read(str(tmp_path), LogRequest("a", tail=count)).data.decode() == expected


def test_a_reader_follows_a_rotation_and_misses_nothing(tmp_path):
    path = tmp_path / "a"
    path.write_text("1\n")
    text = read(str(tmp_path), LogRequest("a"))
    with path.open("a") as file:
        file.write("2\n")
    path.rename(tmp_path / "a.1")
    seen = [text.data]
    for step in range(4):
        if step == 2:
            path.write_text("3\n")
        text = read(str(tmp_path), LogRequest("a", text.offset, text.inode))
        seen.append(text.data)
    assert b"".join(seen) == b"1\n2\n3\n"


@pytest.mark.parametrize(
    "name",
    [
        "../secret",
        "link",
        "up/secret",
        "inner/../../secret",
        "/",
        "pipe",
        "..",
        "",
        "a\0",
        "absent",
    ],
)
def test_only_the_folder_s_plain_files_can_be_read(tmp_path, name):
    (folder := tmp_path / "logs").mkdir()
    (tmp_path / "secret").write_text("token")
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "up").symlink_to(tmp_path)
    (folder / "inner").mkdir()
    os.mkfifo(folder / "pipe")
    text = read(str(folder), LogRequest(name))
    assert (text.exists, text.data) == (False, b"")
    assert names_in(str(folder)) == []


def test_a_library_s_folder_is_listed_and_read(tmp_path):
    (tmp_path / "serve").mkdir()
    (tmp_path / "serve/proxy.log").write_text("line\n")
    assert names_in(str(tmp_path)) == ["serve/proxy.log"]
    assert read(str(tmp_path), LogRequest("serve/proxy.log")).data == b"line\n"
