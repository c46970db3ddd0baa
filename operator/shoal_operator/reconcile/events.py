"""Tells people what the operator did, in its log and in Events."""

from __future__ import annotations

import logging
import time

import aiohttp

from shoal_operator.reconcile.kube import ApiError, Kube
from shoal_operator.spec.objects import Identity

log = logging.getLogger("shoal_operator")


async def announce(
    kube: Kube, about: Identity, reason: str, message: str, warning: bool = False
) -> None:
    level = logging.WARNING if warning else logging.INFO
    log.log(level, "%s %s/%s: %s: %r", about.kind, about.namespace, about.name, reason, message)
    try:
        await kube.post_event(about, reason, message, warning, time.time())
    except (ApiError, aiohttp.ClientError, TimeoutError) as error:
        log.warning("An Event was lost: %s", error)  # which must not hold up the cluster
