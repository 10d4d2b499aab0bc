"""One fit on several hosts."""

import sys

from dcm.errors import InputError


def join_hosts(coordinator: str | None = None, hosts: int = 1, host: int = 0) -> bool:
    """Wait for any other hosts, and say whether this is the one that writes.

    Parameters
    ----------
    coordinator
        ADDRESS:PORT at which the first of several hosts listens for the others.
    hosts
        Number of hosts, each of which runs this command.
    host
        This host's number, from 0. Host 0 writes the results.
    """
    if (coordinator, hosts, host) == (None, 1, 0):
        return True
    if not (coordinator and ":" in coordinator and 0 <= host < hosts):
        raise InputError(
            "Several hosts need --coordinator ADDRESS:PORT, --hosts N and --host below N."
        )
    import jax

    # Without its own address, the coordinator would listen on every interface.
    jax.distributed.initialize(
        coordinator,
        hosts,
        host,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    return host == 0


def leave_hosts() -> None:
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        jax.distributed.shutdown()
