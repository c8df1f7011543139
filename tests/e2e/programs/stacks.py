"""Allocates from awkward places, each time a block of another size, and prints Python's own stack for each size."""

import asyncio
import json
import sys
import threading

import torch

expected, threads = {}, {}


def allocate(size):
    # One line, so that this frame is at the same line for both.
    tensor, expected[size] = torch.empty(size, dtype=torch.uint8), python_stack()
    return tensor


def python_stack():
    stack, frame = [], sys._getframe(1)
    while frame:
        stack.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return stack


def descend(depth):
    return descend(depth - 1) if depth else allocate(1001)


def inner_generator():
    yield allocate(2001)
    yield allocate(2002)


def outer_generator():
    yield from inner_generator()


async def task(size):
    await asyncio.sleep(0)
    allocate(size)


async def both_tasks():
    await asyncio.gather(task(3001), task(3002))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        allocate(4001)

    def forward(self, x):
        return [allocate(size) for size in [4002]], max(
            [4003],
            key=lambda size: len(allocate(size)),
        )


def make_layer():
    return Layer()


def spin(index, start):
    threads[index] = threading.get_native_id()
    start.wait()
    for _ in range(300):
        allocate(5000 + index)


def generated(name, function, lines, size):
    """Runs a new code object, which is then freed, so that the next one may get its address."""
    code = compile("\n" * lines + f"allocate({size})", name, "exec").replace(co_name=function)
    exec(code, {"allocate": allocate})


sys.setrecursionlimit(6000)
descend(5000)

generator = outer_generator()
next(generator)
next(generator)
asyncio.run(both_tasks())
for _ in range(100):  # the interpreter specialises warm calls
    layer = make_layer()
layer(None)

barrier = threading.Barrier(8)
pool = []
for index in range(8):
    scope = {"spin": spin}
    exec(compile(f"def thread_{index}(start): spin({index}, start)", "<threads>", "exec"), scope)
    pool.append(threading.Thread(target=scope[f"thread_{index}"], args=[barrier]))
for thread in pool:
    thread.start()
for thread in pool:
    thread.join()

for index in range(200):
    generated(f"<generated {index % 7}>", f"f{index % 3}", index * 41, 6000 + index)

for index, name in enumerate(['a "quoted\\" name', "two\nlines\t\x1b[31m", "🔥 naïve 名前", "bad \udcff byte"]):
    generated(f"<{name}>", name, 0, 7000 + index)

print(json.dumps({"stacks": expected, "threads": threads}))
