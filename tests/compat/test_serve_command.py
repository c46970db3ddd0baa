import subprocess

from aliased import install_other_ray
from shoal.compat.folder import write_folder


def test_it_never_runs_on_another_ray_and_says_what_it_lacks(tmp_path):
    write_folder(tmp_path / "alias")
    (install_other_ray(tmp_path) / "ray/_version.py").write_text("version = '2.1.0'")
    done = subprocess.run(["alias/bin/serve"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Ray 2.1.0 is installed" in done.stderr
    assert "Traceback" not in done.stderr
