import os
import zipfile

import pytest

from archives import write_files
from shoal.model.settings import MAX_PACKAGE_BYTES
from shoal.runtime_env.uploads import upload


def packed(**env):
    names = []
    upload(env, lambda _, file: names.extend(zipfile.ZipFile(file).namelist()))
    return {name for name in names if not name.endswith(("/", "ignore"))}


def test_ignore_files_apply_as_in_git_and_excludes_have_the_last_word(tmp_path):
    kept = ["main.py", "a.tmp", "sub/keep.log", "sub/data/x", "wanted.log"]
    left = ["a.log", "sub/b.tmp", "data/x", ".git/HEAD", ".venv/x", "sub/__pycache__/x", "secret"]
    write_files(tmp_path, dict.fromkeys(kept + left, ""))
    ignores = {".gitignore": "*.log\n!\n", "sub/.gitignore": "*.tmp\n!keep.log"}
    write_files(tmp_path, {**ignores, ".rayignore": "secret"})
    assert packed(working_dir=tmp_path, excludes=["/data", "!wanted.log"]) == set(kept)


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_files(tmp_path, {"elsewhere/x": "", "project/main.py": ""})
    project = tmp_path / "project"
    for name, target in {"linked": "../elsewhere", "circle": ".", "broken": "nothing"}.items():
        (project / name).symlink_to(target)
    os.mkfifo(project / "pipe")
    assert packed(working_dir=project) == {"main.py", "linked/x"}


def test_a_package_is_named_by_its_content_alone(tmp_path):
    def uri(folder, text):
        return upload({"working_dir": write_files(tmp_path / folder, {"a": text})}, lambda *_: None)

    assert uri("one", "same") == uri("two", "same") != uri("three", "other")


def test_too_large_a_folder_is_refused_with_its_largest_part(tmp_path):
    write_files(tmp_path, {"main.py": "", "weights/big": ""})
    os.truncate(tmp_path / "weights/big", MAX_PACKAGE_BYTES + 1)
    with pytest.raises(ValueError, match=r"upload 500 MiB.*weights \(500 MiB\).*excludes"):
        packed(working_dir=tmp_path)
    assert packed(working_dir=tmp_path, excludes=["weights"]) == {"main.py"}


def test_a_path_that_cannot_be_uploaded_is_named(tmp_path):
    write_files(tmp_path, {"main.py": ""})
    with pytest.raises(ValueError, match=r"working_dir names .*main\.py"):
        packed(working_dir=tmp_path / "main.py")
    with pytest.raises(ValueError, match=r"py_modules names .*nothing"):
        packed(py_modules=[tmp_path / "nothing"])


def test_excludes_bring_a_file_back_from_a_folder_that_is_left_out(tmp_path):
    files = dict.fromkeys(["out/best/model.bin", "out/best/log", "out/log"], "")
    write_files(tmp_path, {**files, ".gitignore": "out/"})
    assert packed(working_dir=tmp_path, excludes=["!out/best/model.bin"]) == {"out/best/model.bin"}


def test_only_a_virtual_environment_is_left_out_for_its_name(tmp_path):
    kept = ["tools/venv/__init__.py", "bin/venv"]
    write_files(tmp_path, dict.fromkeys([*kept, "venv/pyvenv.cfg", "sub/.venv/x"], ""))
    assert packed(working_dir=tmp_path) == set(kept)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_is_read_however_it_was_saved(tmp_path, encoding):
    write_files(tmp_path, {"main.py": "", "secret": "", "clé": ""})
    (tmp_path / ".gitignore").write_bytes("secret\r\nclé\r\n".encode(encoding))
    assert packed(working_dir=tmp_path) == {"main.py"}


def test_a_file_whose_name_is_not_utf8_is_named(tmp_path):
    write_files(tmp_path, {os.fsdecode(b"caf\xe9"): ""})
    with pytest.raises(ValueError, match=r"caf\\udce9.*not UTF-8"):
        packed(working_dir=tmp_path)
