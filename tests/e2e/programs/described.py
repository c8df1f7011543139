"""Small programs whose blocks' shapes, layers and categories are known from their code."""

import copy
import threading

import torch
from forked import run_each
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

MARKER = 1 << 28
KEPT = []


def mark_peak():
    torch.empty(MARKER, dtype=torch.uint8)


def mlp(blocks=4):
    return nn.Sequential(*(nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(blocks)))


def refused_request():
    model = nn.Sequential(nn.Identity(), nn.Upsample(scale_factor=1 << 22))
    try:
        model(torch.zeros(1, 3, 2, 2))
    except RuntimeError:
        return {}


def kinds_of_tensor():
    kept = [
        torch.zeros((), dtype=torch.float64),
        torch.ones(2, 3, dtype=torch.bfloat16),
        torch.ones([2] * 9, dtype=torch.bool),
    ]
    kept += [torch.empty(0).resize_(7, 5), torch.add(kept[1], 1, out=torch.empty(0, dtype=torch.bfloat16))]
    kept += [torch.UntypedStorage(999)]
    x = torch.ones(11)
    kept += [function(x) for function in (torch.sin, torch.cos, torch.exp, torch.sin)]
    mark_peak()


def handled_in_python():
    class PassingOn(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator(*args, **(kwargs or {}))

    x = torch.ones(5)
    with PassingOn():
        kept = [function(x) for function in (torch.sin, torch.cos, torch.exp)]
    with torch.autograd.graph.saved_tensors_hooks(lambda _: torch.empty(9), lambda packed: packed):
        kept.append(x.detach().requires_grad_().sin().grad_fn)
    mark_peak()


def on_another_thread():
    def train():
        output = mlp(2)(torch.randn(32, 64))
        mark_peak()
        del output

    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


def rebuilt_models():
    """Later models take the addresses of earlier ones, and each step makes a module of its own."""
    for names in "abc", "cab", "bca":
        model = nn.ModuleDict({name: nn.Linear(64, 64 * (1 + "abc".index(name))) for name in names})
        for _ in range(200):
            outputs = [model[name](torch.ones(8, 64)) for name in names]
            nn.MSELoss()(outputs[0], outputs[0].detach())
        if names == "bca":
            mark_peak()
        del model, outputs


def never_called():
    model = mlp(1)
    average = copy.deepcopy(model)
    model(torch.randn(8, 64))
    mark_peak()
    del average


def tied_weights():
    model = nn.Sequential(nn.Embedding(1000, 64), nn.Linear(64, 1000, bias=False))
    model[1].weight = model[0].weight
    for _ in range(3):
        model.zero_grad()
        model(torch.randint(1000, (8,))).sum().backward()
    mark_peak()


def peak_in_backward():
    class Spike(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            mark_peak()
            return gradient

    class Odd(nn.Module):
        def forward(self, x):
            return Spike.apply(x)

    nn.Sequential(nn.Linear(64, 64), Odd(), nn.Linear(64, 64))(torch.randn(8, 64)).sum().backward()


def outputs_and_leaves():
    model = nn.Linear(64, 500)
    x = torch.randn(300, 64, requires_grad=True)
    weight = torch.zeros(500, 7, requires_grad=True)
    for _ in range(3):
        (model(x) @ weight).sum().backward()
        with torch.no_grad():
            weight -= 0.1 * weight.grad
    with torch.no_grad():
        KEPT.append(torch.stack([model(torch.randn(5, 64)).to(torch.float64) for _ in range(4)]))
    mark_peak()


def accumulator():
    model, results = nn.Linear(64, 1000).requires_grad_(False), torch.empty(0, 1000)
    for _ in range(30):
        results = torch.cat([results, model(torch.randn(10, 64))])


def autocast():
    model = mlp(2)
    with torch.autocast("cpu", torch.bfloat16):
        output = model(torch.randn(32, 64))
    mark_peak()
    del output


def phases(evaluates):
    model, teacher = mlp(2), mlp(2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        with torch.no_grad():
            (model if evaluates else teacher)(torch.randn(8192, 64))
        model(torch.randn(8, 64)).sum().backward()
        optimizer.step()


def closure():
    class Mine(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, evaluate):
            with torch.enable_grad():
                evaluate()
            for parameter in self.param_groups[0]["params"]:
                self.state[parameter].setdefault("trace", parameter * 2)

    model, history = nn.Linear(64, 100), []

    def evaluate():
        history.append(torch.randn(33, 64))
        model(history[-1]).sum().backward()

    for optimizer in Mine(model.parameters(), {}), torch.optim.SGD(model.parameters(), lr=0.01):
        history.append(optimizer)
        optimizer.step(evaluate)
    mark_peak()


def every_request_a_new_shape():
    model = nn.Linear(8, 8).requires_grad_(False)
    for length in range(1, 200):
        for batch in range(1, 200):
            model(torch.empty(batch, length, 8)[:1, :1])
    last = torch.empty(333, 777, 8)
    mark_peak()
    del last


def compiled(backend, layers=3, trains=False):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(128, 256)

        def forward(self, x):
            x = self.linear(x)  # linear
            return x.sin()[:, :128].contiguous()  # sin

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))

        def forward(self, x):
            return self.blocks(x)

    output = torch.compile(Net(), backend=backend)(torch.randn(2048, 128))
    if trains:
        return output.sum().backward()
    mark_peak()
    del output


PROGRAMS = [refused_request, kinds_of_tensor, on_another_thread, rebuilt_models, never_called, tied_weights]
PROGRAMS += [peak_in_backward, outputs_and_leaves, accumulator, autocast, closure, every_request_a_new_shape]
PROGRAMS += [handled_in_python]
run_each(
    {program.__name__: program for program in PROGRAMS}
    | {"evaluation": lambda: phases(True), "teacher": lambda: phases(False)}
    | {"aot_eager": lambda: compiled("aot_eager"), "inductor": lambda: compiled("inductor")}
    | {"compiled_training": lambda: compiled("aot_eager", layers=8, trains=True)}
)
