"""Timing contenders against each other on a machine whose speed drifts."""

import os
import sys
import time

import torch

# PyTorch is much quicker on large tensors when glibc keeps freed memory, in huge pages.
WARM_ALLOCATOR = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184"
    ":glibc.malloc.hugetlb=1"
}


def restart_with(settings):
    """Makes sure of environment variables that libraries read as they load."""
    if not settings.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)


def wait_until_idle(pause=0.03, most_pauses=20):
    """The previous contender's threads may still be spinning, ONNX Runtime's for a long while."""
    for _ in range(most_pauses):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 2:
            return


def race(contenders, rounds=4, burst_seconds=0.15):
    """Each function's best time in seconds. They take turns, so that all meet the same drift."""
    best = dict.fromkeys(contenders, float("inf"))
    for number in range(rounds + 1):
        for name, function in contenders.items():
            # One far behind after a warm round cannot be the fastest, and is dear to time again.
            if number > 1 and best[name] > max(3 * min(best.values()), 0.5):
                continue
            wait_until_idle()
            began = now = time.perf_counter()
            while now - began < burst_seconds:
                function()
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                previous, now = now, time.perf_counter()
                if number:  # the first round warms up
                    best[name] = min(best[name], now - previous)
    return best


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
