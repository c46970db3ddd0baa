"""`shoal convert`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from shoal_operator.convert.manifest import Converted

_STDIN = Path("-")


@click.command("convert")
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path)
)
@click.option("--image", help="An image with Shoal, to replace the image of every node.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the files into this folder, laid out as they were. [default: print them]",
)
def command(paths: tuple[Path, ...], image: str | None, output: Path | None) -> None:
    """Print KubeRay's manifests as Shoal's.

    PATHS are files of YAML or JSON, folders, or - for standard input. Other objects pass through
    as they are. Every field that does not carry over is named on standard error. The exit status
    is 1 if the result needs an edit before it can be applied.

    \b
    shoal convert ray-cluster.yaml | kubectl apply -f -
    shoal convert deploy/ --output deploy-shoal/
    helm template my-release my-chart | shoal convert -
    """
    documents, errors = [], []
    try:
        files = list(_files(paths, output))
        if output:
            _check_targets(files, output)
        for path, place in files:
            converted = _convert(path, image, is_named=path in paths)
            where = "" if paths == (path,) else f"{path}: "
            for note in converted.notes:
                click.echo(f"Note: {where}{note}", err=True)
            errors += [f"{where}{error}" for error in converted.errors]
            documents += converted.documents
            if output:
                _write(converted, path, output / place)
    except OSError as error:
        raise click.ClickException(f"{error.filename or 'The input'}: {error.strerror}.") from None
    if not output:
        click.echo("---\n".join(documents).encode(), nl=False)
    if not (documents or errors):
        errors.append(f"There is no Kubernetes object in {', '.join(map(str, paths))}.")
    if errors:
        raise click.ClickException("\nError: ".join(errors))


def _files(paths: tuple[Path, ...], output: Path | None) -> Iterator[tuple[Path, Path]]:
    """Each file, and its place in the output. Several folders keep their names."""
    from shoal_operator.convert.folders import files_under

    for path in paths:
        if path != _STDIN and path.is_dir():
            if output and output.resolve() == path.resolve():
                raise click.UsageError(f"--output would overwrite {path}. Name another folder.")
            top = Path(path.resolve().name if len(paths) > 1 else "")
            yield from ((each, top / each.relative_to(path)) for each in files_under(path, output))
        else:
            yield path, Path(path.name)


def _check_targets(files: list[tuple[Path, Path]], output: Path) -> None:
    taken = {path.resolve() for path, _ in files}
    for path, place in files:
        if path == _STDIN or not path.is_file():
            raise click.UsageError(f"--output needs files or folders, and {path} is neither.")
        if (target := (output / place).resolve()) in taken:
            raise click.UsageError(f"--output would overwrite {output / place} with {path}.")
        taken.add(target)


def _convert(path: Path, image: str | None, is_named: bool) -> Converted:
    from shoal_operator.convert.documents import UnreadableFile
    from shoal_operator.convert.folders import convert_found
    from shoal_operator.convert.manifest import convert_manifest

    if not is_named:
        return convert_found(path, image)
    try:
        with click.open_file(str(path), "rb") as file:
            return convert_manifest(file.read(), image)
    except UnreadableFile as error:
        raise click.ClickException(f"{'The input' if path == _STDIN else path}: {error}.") from None


def _write(converted: Converted, source: Path, target: Path) -> None:
    from shoal_operator.convert.folders import as_file

    target.parent.mkdir(parents=True, exist_ok=True)
    if converted.changed:
        target.touch(source.stat().st_mode & 0o777 | 0o600)  # it may hold a Secret as well
        target.write_bytes(as_file(converted, target))
    else:
        shutil.copy(source, target)
