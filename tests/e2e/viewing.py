"""The traced runs that the tests of the HTML report and of the exports share."""

import base64
import gzip
import re

import fake_gpu
import harness


def training(once):
    return once("marked_training", lambda folder: harness.trace(folder, harness.PROGRAMS / "marked_training.py"))


def fragmented_card(once):
    fake_gpu.require()
    program = harness.PROGRAMS / "fragmented_card.py"
    return once("fragmented_card", lambda folder: fake_gpu.trace(folder, program, memory="256MiB"))


def many_events(once, events, cap="1GiB"):
    program, env = harness.PROGRAMS / "many_events.py", {"MEMTRACE_MAX_SIZE": cap}
    return once(f"many_events-{events}-{cap}", lambda folder: harness.trace(folder, program, events, env=env))


def four_ranks(once):
    """Each rank holds 4 MiB, and rank 2 another 3 MiB, all at one time."""
    source = """
        import multiprocessing
        import os
        import torch

        barrier = multiprocessing.Barrier(4)
        for rank in range(4):
            if os.fork() == 0:
                store = torch.distributed.FileStore("store", 4)
                torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=4)
                common = torch.empty(4 << 20, dtype=torch.uint8)
                if rank == 2:
                    extra = torch.empty(3 << 20, dtype=torch.uint8)  # extra
                barrier.wait()
                os._exit(0)
        for rank in range(4):
            os.wait()
    """
    return once("four_forked_ranks", lambda folder: harness.trace(folder, source, env={"GLOO_SOCKET_IFNAME": "lo"}))


def documents(path):
    """All the text in a report, packed or not."""
    html = path.read_text()
    packed = re.findall(r'<script type="application/gzip"[^>]*>([^<]*)<', html)
    return html + "".join(gzip.decompress(base64.b64decode(text)).decode() for text in packed)
