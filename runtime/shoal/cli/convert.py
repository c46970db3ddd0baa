"""`shoal convert`."""

from __future__ import annotations

from typing import BinaryIO

import click


@click.command("convert")
@click.argument("file", type=click.File("rb"))
@click.option("--image", help="An image with Shoal, to replace the image of every node.")
def command(file: BinaryIO, image: str | None) -> None:
    """Print KubeRay's RayCluster and RayJob manifests as Shoal's.

    FILE is YAML or JSON, or - for standard input. Other objects pass through as they are. Every
    field that does not carry over is named on standard error. The exit status is 1 if the result
    needs an edit before it can be applied.
    """
    from shoal_operator.convert.documents import UnreadableFile
    from shoal_operator.convert.manifest import convert_manifest

    try:
        converted = convert_manifest(file.read(), image)
    except UnreadableFile as error:
        raise click.ClickException(f"{getattr(file, 'name', 'The input')}: {error}.") from None
    click.echo(converted.text.encode(), nl=False)
    for note in converted.notes:
        click.echo(f"Note: {note}", err=True)
    if converted.errors:
        raise click.ClickException("\nError: ".join(converted.errors))
