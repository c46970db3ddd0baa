import subprocess

from aliased import install_other_ray, run_python
from archives import write_files
from shoal.compat.folder import write_folder


def test_the_ray_command_is_shoal_s(tmp_path):
    folder = tmp_path / "it's new"
    for _ in range(2):
        assert run_python("-m", "shoal.compat", folder).returncode == 0
    assert subprocess.check_output([folder / "bin/ray", "--version"]).startswith(b"shoal")


def test_another_ray_is_never_overwritten(tmp_path):
    done = run_python("-m", "shoal.compat", install_other_ray(tmp_path))
    assert done.returncode == 1
    assert "is not Shoal's alias" in done.stderr
    assert "the other one" in (tmp_path / "ray/__init__.py").read_text()
    assert not (tmp_path / "bin").exists()


def test_the_metadata_that_an_earlier_release_wrote_is_removed(tmp_path):
    ours = "Metadata-Version: 2.1\nName: ray\nVersion: 2.61.0\nSummary: shoal.compat\n"
    files = {"ray-2.61.0.dist-info/METADATA": ours, "ray-1.0.dist-info/METADATA": "Name: ray\n"}
    write_folder(write_files(tmp_path, files))
    assert [each.name for each in tmp_path.glob("*.dist-info")] == ["ray-1.0.dist-info"]
