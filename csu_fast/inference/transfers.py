"""Running batches from the host through a device."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor


def through_device(
    function: Callable[[Tensor], Tensor], batches: Iterable[Tensor], device: torch.device
) -> Iterator[Tensor]:
    """function(batch) for each batch, on the host. On a GPU the copies overlap the computation."""
    if device.type != "cuda":
        yield from map(function, batches)
        return
    compute = torch.cuda.current_stream(device)
    upload, download = torch.cuda.Stream(device), torch.cuda.Stream(device)
    in_flight: list[tuple[Tensor, torch.cuda.Event]] = []
    for batch in batches:
        with torch.cuda.stream(upload):
            images = batch.contiguous().pin_memory().to(device, non_blocking=True)
        compute.wait_stream(upload)
        images.record_stream(compute)
        output = function(images).contiguous()
        download.wait_stream(compute)
        output.record_stream(download)
        with torch.cuda.stream(download):
            in_flight.append((output.to("cpu", non_blocking=True), download.record_event()))
        if len(in_flight) > 1:
            yield _arrived(*in_flight.pop(0))
    for result, event in in_flight:
        yield _arrived(result, event)


def _arrived(result: Tensor, event: torch.cuda.Event) -> Tensor:
    event.synchronize()
    return result
