"""Runs two ranks in network namespaces of their own, joined by a veth pair that tc's token bucket slows.

The namespaces have no other link and end with the run. It needs Linux, iproute2 and user namespaces, but not root.
"""

import os
import subprocess
import sys
from pathlib import Path

RANKS = 2
_TOOLS = Path(__file__).parent.parent
_ADDRESSES = ("198.18.0.1", "198.18.0.2")  # of the range that is set aside for benchmarks
_BURST = "32kb"  # small beside a step's gradients, so that a pause earns little
_TIMEOUT_SECONDS = 1800


def run_ranks(module: str, megabits: int) -> None:
    """Each direction carries `megabits` a second."""
    private = ["unshare", "--map-root-user", "--mount", "--net"]
    subprocess.run([*private, sys.executable, "-m", __name__, module, str(megabits)], cwd=_TOOLS, check=True)


def _lay_link(megabits: int) -> None:
    commands = ["mount -t tmpfs tmpfs /run"]  # where ip keeps the names of namespaces
    commands += [f"ip netns add rank{rank}" for rank in range(RANKS)]
    commands += ["ip link add name wire netns rank0 type veth peer name wire netns rank1"]
    for rank, address in enumerate(_ADDRESSES):
        commands += [
            f"ip -n rank{rank} address add {address}/30 dev wire",
            f"ip -n rank{rank} link set lo up",
            f"ip -n rank{rank} link set wire up",
            f"tc -n rank{rank} qdisc add dev wire root tbf rate {megabits}mbit burst {_BURST} latency 200ms",
        ]
    for command in commands:
        subprocess.run(command.split(), check=True)


def _start(rank: int, module: str) -> subprocess.Popen[bytes]:
    job = {"RANK": str(rank), "WORLD_SIZE": str(RANKS), "MASTER_ADDR": _ADDRESSES[0], "MASTER_PORT": "29500"}
    settings = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "wire", "TORCH_CPP_LOG_LEVEL": "ERROR"}
    command = ["ip", "netns", "exec", f"rank{rank}", sys.executable, "-m", module]
    return subprocess.Popen(command, env=os.environ | job | settings)


def _main(module: str, megabits: int) -> None:
    _lay_link(megabits)
    ranks = [_start(rank, module) for rank in range(RANKS)]
    try:
        sys.exit(any(rank.wait(_TIMEOUT_SECONDS) for rank in ranks))
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]))
