"""Three processes whose blocks overlap in a known way. The most that the host ever holds is 8 + 4 + 2 MiB."""

import torch

MIB = 1 << 20


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8)


def first_child(parent):
    received = parent.recv()
    own = block(4)
    parent.send("holding")
    parent.recv()
    del received, own


def second_child():
    block(5)


context = torch.multiprocessing.get_context("fork")
ours, theirs = context.Pipe()
child = context.Process(target=first_child, args=[theirs])
child.start()
shared = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(8 * MIB))
ours.send(shared)
ours.recv()
block(2)
ours.send("done")
child.join()

child = context.Process(target=second_child)
child.start()
child.join()
