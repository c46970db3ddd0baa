"""What held up one attempt of a task. Most have nothing to tell, and so have none of these."""

from msgspec import Struct

from shoal.model.ids import ObjectId

# A quicker fetch is not recorded, since that would cost a share of it.
NOTABLE_FETCH_S = 0.002


class Delays(Struct, array_like=True, frozen=True, gc=False):
    awaited: ObjectId = b""  # the last argument that its owner had to wait for
    ready_at: float = 0.0  # when that came
    fetch_s: float = 0.0  # how long its worker took to get and load the arguments
    pull_s: float = 0.0  # how long its node took to get them, before it looked for a worker
