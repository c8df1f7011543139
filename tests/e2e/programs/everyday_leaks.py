"""Leaks as they come about in everyday code. Each function leaks one [ROWS, WIDTH] float32 tensor a step."""

import collections
import concurrent.futures
import heapq
import itertools
import logging
import logging.handlers
import weakref

import pytorch_lightning as lightning
import torch
import transformers
from forked import run_each
from torch import nn

STEPS, ROWS, WIDTH = 24, 16, 4096


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, WIDTH), nn.Linear(WIDTH, 1)

    def forward(self, x):
        features = self.body(x)  # features
        return {"loss": self.head(features).mean(), "features": features.detach()}


def train(after_step):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(STEPS):
        output = model(torch.ones(ROWS, 8))
        output["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(step, output)


def buffered_log_records():
    logger = logging.getLogger("run")
    handler = logging.handlers.MemoryHandler(capacity=100_000)
    logger.addHandler(handler)
    train(lambda step, output: logger.warning("step %d: %s", step, output["features"]))


def futures_never_collected():
    pending = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:

        def check_later(step, output):
            pending.append(pool.submit(lambda features: features, output["features"]))
            pending[-1].result()

        train(check_later)


def heap_never_popped():
    hardest = []
    train(lambda step, output: heapq.heappush(hardest, (-output["loss"].item(), step, output["features"])))


def tee_whose_twin_lags():
    inbox = collections.deque()
    ahead, behind = itertools.tee(iter(inbox.popleft, None))

    def consume(step, output):
        inbox.append(output["features"])
        next(ahead)

    train(consume)
    return behind


class Owner:
    pass


def finalizers_of_a_long_lived_object():
    owner = Owner()
    train(lambda step, output: weakref.finalize(owner, len, output["features"]))


def buffers_registered_each_step():
    bank = nn.Module()
    train(lambda step, output: bank.register_buffer(f"step_{step}", output["features"]))


def run_trainer(callback):
    arguments = transformers.TrainingArguments(
        "out", max_steps=STEPS, per_device_train_batch_size=ROWS, report_to=[], save_strategy="no", use_cpu=True
    )
    data = [{"x": torch.ones(8)}] * (STEPS * ROWS)
    transformers.Trainer(Net(), arguments, train_dataset=data, callbacks=[callback]).train()


class WeightAverager(transformers.TrainerCallback):
    def __init__(self):
        self.snapshots = {}

    def on_step_end(self, args, state, control, model, **others):
        self.snapshots[state.global_step] = {"head": model.head.weight.detach().repeat(ROWS, 1)}  # snapshots


def trainer_callback_keeps_snapshots():
    run_trainer(WeightAverager())


class GradientLogger(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **others):
        state.log_history.append({"gradient": model.head.weight.grad.repeat(ROWS, 1)})  # log_history


def trainer_callback_logs_tensors():
    run_trainer(GradientLogger())


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def fit(callback):
    trainer = lightning.Trainer(max_epochs=1, callbacks=[callback], logger=False, enable_checkpointing=False)
    trainer.fit(Task(), torch.utils.data.DataLoader(torch.ones(STEPS * ROWS, 8), batch_size=ROWS))


class Gallery(lightning.Callback):
    def __init__(self):
        self.by_epoch = collections.defaultdict(list)

    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        self.by_epoch[trainer.current_epoch].append(outputs["features"][0, :4])


def lightning_callback_keeps_slices():
    fit(Gallery())


class Probe(lightning.Callback):
    def on_train_batch_end(self, trainer, task, outputs, batch, index):
        features = outputs["features"]
        task.net.head.register_forward_hook(lambda *_: features.dim() and None)


def lightning_callback_adds_hooks():
    fit(Probe())


LEAKS = [
    buffered_log_records,
    futures_never_collected,
    heap_never_popped,
    tee_whose_twin_lags,
    finalizers_of_a_long_lived_object,
    buffers_registered_each_step,
    trainer_callback_keeps_snapshots,
    trainer_callback_logs_tensors,
    lightning_callback_keeps_slices,
    lightning_callback_adds_hooks,
]
LOADED = transformers.Trainer
run_each({leak.__name__: leak for leak in LEAKS})
