import pytest

from aliased import install_other_ray, run_python

SCRIPT = """
import subprocess, sys
import ray

@ray.remote
def engines():
    import ray
    asking = [sys.executable, "-c", "import ray; print(ray.init.__module__)"]
    outputs = [subprocess.check_output(each, text=True) for each in (asking, ["ray", "--version"])]
    return [each[:5] for each in (ray.init.__module__, *outputs)]

ray.init(num_cpus=1, include_dashboard=False)
print(__name__, sys.argv[1:], ray.get(engines.remote()))
sys.exit(7)
"""


def shoal_run(*arguments, **options):
    return run_python("-m", "shoal.cli", "run", *arguments, **options)


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"]])
def test_a_ray_program_runs_on_shoal_even_where_ray_is_installed(tmp_path, program):
    (tmp_path / "job.py").write_text(SCRIPT)
    other = install_other_ray(tmp_path / "site")
    done = shoal_run(*program, "--help", "-m", "a b", first_on_path=other, cwd=tmp_path)
    assert done.stdout == "__main__ ['--help', '-m', 'a b'] ['shoal', 'shoal', 'shoal']\n"
    assert done.returncode == 7


def test_the_address_is_where_init_connects(cluster, tmp_path):
    cluster.add_node(resources={"marker": 1})
    script = tmp_path / "job.py"
    script.write_text("import ray; ray.init(); print(ray.cluster_resources()['marker'])")
    assert shoal_run("--address", cluster.address, script).stdout == "1.0\n"


def test_a_missing_script_is_named(tmp_path):
    done = shoal_run("nothing.py", cwd=tmp_path)
    assert done.returncode == 1
    assert "There is no file nothing.py" in done.stderr
