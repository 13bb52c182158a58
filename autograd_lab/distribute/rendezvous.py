"""Before replicas exchange anything, each says what it has come for.

Returning and raising count too. So a replica that skips a collective is found out at once, and
the others get an error in place of an endless wait.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

RETURNED = "returned from the function"
RAISED = "raised"
EXITED = "exited"

Combine = Callable[[list[Any]], Any]
"""Makes the answer for all replicas from their payloads, whose type depends on the action."""


class ReplicaError(RuntimeError):
    """Another replica failed, or the replicas did not all reach the same collective."""


class Request(NamedTuple):
    """What one replica brings to a rendezvous. All must bring the same `action`."""

    action: str
    payload: Any = None
    location: str = ""


def disagreement(requests: Sequence[Request]) -> str | None:
    """Why these requests, one from each replica, cannot be served. None if they can."""
    for replica_id, request in enumerate(requests):
        if request.action == RAISED:
            return f"Stopped, because replica {replica_id} raised {request.payload}"
    actions = [request.action for request in requests]
    if len(set(actions)) == 1:
        return None
    common = len(os.path.commonprefix(actions))  # noqa: RUF071  (they are no paths)
    lines = ["The replicas did not all reach the same collective:"]
    for action in dict.fromkeys(actions):
        ids = [replica_id for replica_id, other in enumerate(actions) if other == action]
        location = requests[ids[0]].location
        lines.append(
            f"  {'each of ' * (len(ids) > 1)}{name_replicas(ids)} {_excerpt(action, common)}"
        )
        lines += [f"    at {location}"] if location else []
    lines.append(
        "Every replica must make the same all-reduces, assignments to shared Variables and random "
        "draws, in the same order. Move them out of code that only some replicas run."
    )
    return "\n".join(lines)


def _excerpt(action: str, common: int) -> str:
    """A list of a hundred weights is cut down to its start and the first difference."""
    if common > 120:
        action = f"{action[:40]} ... {action[common - 40 :]}"
    return action if len(action) <= 200 else f"{action[:200]} ..."


def name_replicas(ids: Sequence[int]) -> str:
    *others, last = ids
    return f"replicas {', '.join(map(str, others))} and {last}" if others else f"replica {last}"


def too_late(ids: Sequence[int], timeout: float | None) -> ReplicaError:
    return ReplicaError(
        f"Waited {timeout:g} s for {name_replicas(ids)} to reach a collective or to return. Look "
        "there for an endless loop. If the work is just long, raise the strategy's `timeout`."
    )


def blame(error: BaseException, replica_id: int) -> None:
    """Makes a replica's own exception say where it came from. It keeps its type and traceback."""
    if isinstance(error, ReplicaError) or not isinstance(error, Exception):
        return
    message = str(error)
    if error.args == (message,):
        error.args = (f"{message}\n  on replica {replica_id}",)
    if str(error) == message:  # Its text does not come from its `args`.
        error.add_note(f"  on replica {replica_id}")
