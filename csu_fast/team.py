"""The processes that `torchrun` starts. Without it, a team of one, whose collectives do nothing."""

import atexit
import datetime
import os
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

Item = TypeVar("Item")

# One process may label its pool or finish its files long after another.
_PATIENCE = datetime.timedelta(days=1)


def join(device: torch.device) -> None:
    """Joins the processes that the launcher's environment names, if it names any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    store, own, count = next(dist.rendezvous("env://", timeout=_PATIENCE))
    # The launcher's store outlives a restart, and still holds the addresses from before it.
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    dist.init_process_group(backend, store=store, rank=own, world_size=count, timeout=_PATIENCE)
    atexit.register(dist.destroy_process_group)


def size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if size() > 1 else 0


def leads() -> bool:
    """Whether this is the one process that writes what they have in common."""
    return rank() == 0


def share(items: list[Item]) -> list[Item]:
    return items[rank() :: size()]


def gather(item: Item) -> list[Item]:
    """Everyone's, by rank. So it also waits for everyone."""
    items: list[Any] = [item] * size()
    if size() > 1:
        dist.all_gather_object(items, item)
    return items


def leaders(number: float) -> float:
    if size() == 1:
        return number
    dist.broadcast(value := torch.tensor(number, dtype=torch.float64), 0)
    return value.item()


def average_(tensor: Tensor) -> None:
    if size() > 1:
        dist.all_reduce(tensor.div_(size()))
