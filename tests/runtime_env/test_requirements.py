import pytest

from archives import write_files
from shoal.runtime_env import RuntimeEnv


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "cp1252")]
    + [("\ufeff", each) for each in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le")],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, mark, encoding):
    text = f"{mark}a==1 \\\r\n  --hash=sha256:0  # café\r\n\r\n-r more.txt\r\n"
    (tmp_path / "needs.txt").write_bytes(text.encode(encoding))
    (tmp_path / "more.txt").write_bytes(f"{mark}b".encode(encoding))
    found = RuntimeEnv(pip=tmp_path / "needs.txt")["pip"]["packages"]
    assert [each.split() for each in found] == [["a==1", "--hash=sha256:0"], ["b"]]


@pytest.mark.parametrize("content", [b"\xff\xfea\0b", b"caf\xe9==1", b"PK\3\4\0\0", b"-r bad.txt"])
def test_a_file_that_cannot_be_used_is_named(tmp_path, content):
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.txt"):
        RuntimeEnv(pip=tmp_path / "bad.txt")


def test_included_files_are_found_beside_the_one_that_names_them(tmp_path):
    files = {"in/dev.txt": "a\n-r../base.txt\n-r only/on/node.txt", "limits.txt": "b<2"}
    write_files(tmp_path, {**files, "base.txt": "b\n--constraint=limits.txt"})
    found = RuntimeEnv(uv=tmp_path / "in/dev.txt")["uv"]
    assert found["packages"] == ["a", "b", "-r only/on/node.txt"]
    assert found["constraints"] == ["b<2"]
