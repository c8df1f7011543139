"""Real models, each stopped at the end of its second forward pass, where a marker makes the peak.

With ORACLE=1 in the environment, each also says what is alive there. That comes from a dispatch mode, from hooks on the
modules and from the model's own tensors, and memtrace has no part in it.
"""

import collections
import contextlib
import functools
import os

import torch
from forked import run_each
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

DEVICE = os.environ.get("DEVICE", "cpu")
MARKER = 1 << 31


def storages(*values):
    return [(t, t.untyped_storage()) for t in tree_flatten(values)[0] if isinstance(t, torch.Tensor)]


class Oracle(TorchDispatchMode):
    """Notes each storage that an operator returns and was not given, with the innermost module that was running."""

    def __init__(self, model):
        super().__init__()
        self.made, self.running = [], []
        for path, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, path=path: self.running.append(path))
            module.register_forward_hook(lambda *_: self.running.__delitem__(-1))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        given = {storage.data_ptr() for _, storage in storages(args, kwargs)}
        result = operator(*args, **(kwargs or {}))
        for tensor, storage in storages(result):
            if storage.data_ptr() not in given and storage.nbytes() and tensor.device.type == DEVICE:
                what = [list(tensor.shape), str(tensor.dtype)[6:], operator._schema.name]
                self.made.append((StorageWeakRef(storage), *what, (self.running or [None])[-1], storage.nbytes()))
        return result

    def alive(self):
        return [entry for storage, *entry in self.made if not storage.expired()]


def own_bytes(model, optimizer):
    """Each module's bytes by category, without those of its children."""
    sums = collections.defaultdict(collections.Counter)
    for name, parameter in model.named_parameters():
        own = sums[name.rpartition(".")[0]]
        own["parameters"] += parameter.nbytes
        own["gradients"] += 0 if parameter.grad is None else parameter.grad.nbytes
        own["optimizer"] += sum(
            t.nbytes for t in optimizer.state.get(parameter, {}).values() if t.device.type == DEVICE
        )
    for name, buffer in model.named_buffers():
        sums[name.rpartition(".")[0]]["other"] += buffer.nbytes
    return sums


def last_forward(model, optimizer, forward, answers):
    oracle = Oracle(model) if "ORACLE" in os.environ else None
    with oracle or contextlib.nullcontext():
        loss = forward()
    if oracle:
        classes = {path: type(module).__name__ for path, module in model.named_modules()}
        answers.update(alive=oracle.alive(), own=own_bytes(model, optimizer), classes=classes)
    torch.empty(MARKER, dtype=torch.uint8, device=DEVICE)
    return loss


def loop(model, loss_of):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    loss_of(model).backward()
    optimizer.step()
    answers = {}
    last_forward(model, optimizer, lambda: loss_of(model), answers)
    return answers


def resnet18(size):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    images, labels = torch.randn(4, 3, size, size).to(DEVICE), torch.randint(1000, (4,)).to(DEVICE)
    return loop(ResNetForImageClassification(config), lambda model: model(images, labels).loss)


class Small(torch.nn.Module):
    """Convolution and attention from torch alone, for every version of it."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2))
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(32, 4, 128, dropout=0.0) for _ in range(3))
        self.head = nn.Linear(32, 10)

    def forward(self, images, labels):
        x = self.stem(images).flatten(2).permute(2, 0, 1).contiguous()
        for layer in self.layers:
            x = layer(x)
        return torch.nn.CrossEntropyLoss()(self.head(x.mean(0)), labels)


def small():
    images, labels = torch.randn(8, 3, 32, 32).to(DEVICE), torch.randint(10, (8,)).to(DEVICE)
    return loop(Small(), lambda model: model(images, labels))


def lora_under_trainer(pretrained):
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    if not pretrained:
        config = GPT2Config(
            vocab_size=2000, n_positions=128, n_embd=64, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0
        )
        GPT2LMHeadModel(config).save_pretrained("small-gpt2")
    base = GPT2LMHeadModel.from_pretrained(pretrained or "small-gpt2")
    model = get_peft_model(base, LoraConfig(r=8, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM"))
    answers = {}

    class Stopping(Trainer):
        calls = 0

        def compute_loss(self, *args, **kwargs):
            self.calls += 1
            forward = functools.partial(super().compute_loss, *args, **kwargs)
            # The last of four batches, so that there are gradients and optimizer state.
            return last_forward(model, self.optimizer, forward, answers) if self.calls == 4 else forward()

    data = [{"input_ids": row, "labels": row} for row in torch.randint(2000, (16, 128))]
    options = {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 1,
        "use_cpu": True,
    }
    arguments = TrainingArguments("out", save_strategy="no", report_to=[], disable_tqdm=True, **options)
    Stopping(model, arguments, train_dataset=data).train()
    return answers


run_each(
    {
        "small": small,
        "resnet18": functools.partial(resnet18, 64),
        "resnet18-224": functools.partial(resnet18, 224),
        "lora": functools.partial(lora_under_trainer, None),
        "distilgpt2-lora": functools.partial(lora_under_trainer, "distilbert/distilgpt2"),
    }
)
