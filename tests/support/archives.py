"""Small folders, archives and wheels, made on the spot."""

import io
import zipfile
from pathlib import Path


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def build_wheel(folder, name, version="1.0", requires=(), edition=""):
    """It holds the module `name`, with `VERSION` and `EDITION`, and a command of the same name."""
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\nEDITION = {edition!r}\n"
        "def main():\n    print(VERSION)\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "Provides-Extra: more\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{about}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    path.write_bytes(zipped(files))
    return path


def write_project(folder, name, edition, requires=()):
    """A source folder that builds that wheel, with no tools from an index."""
    backend = (
        "import archives, pathlib\n"
        "def build_wheel(into, *_, **__):\n"
        f"    return archives.build_wheel(pathlib.Path(into), {name!r}, '1.0', {requires!r}, "
        "open('edition').read()).name\n"
    )
    project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    files = {"pyproject.toml": project, "backend.py": backend, "edition": edition}
    return write_files(folder, {**files, "archives.py": Path(__file__).read_text()})
