"""Programs with a peak that can be lowered. Each is run as it is, and with the change that memtrace advises."""

import functools

import torch
import transformers
from forked import run_each
from torch import nn
from torch.utils.checkpoint import checkpoint


def logits_and_loss(fixed):
    embed, head = nn.Embedding(8192, 16), nn.Linear(16, 8192)

    def loss_of(hidden, tokens):
        return nn.functional.cross_entropy(head(hidden), tokens, reduction="sum")

    for _ in range(3):
        tokens = torch.randint(8192, (1024,))
        if fixed:
            chunks = zip(embed(tokens).chunk(8), tokens.chunk(8))
            sum(checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks).backward()
        else:
            loss_of(embed(tokens), tokens).backward()


def gradient_buckets(fixed):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(24)))
    model = nn.parallel.DistributedDataParallel(layers, gradient_as_bucket_view=fixed)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(5):
        model(torch.randn(2, 256)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def trainer_of(rows, layers, vocabulary, arguments, **options):
    config = transformers.LlamaConfig(
        vocab_size=vocabulary, hidden_size=32, intermediate_size=128, num_hidden_layers=layers, num_attention_heads=2
    )
    config.use_cache = False
    data = [{"input_ids": row, "labels": row} for row in torch.randint(vocabulary, (rows, 128))]
    arguments = transformers.TrainingArguments(
        "checkpoints", max_steps=3, save_strategy="no", use_cpu=True, disable_tqdm=True, **arguments
    )
    model = transformers.LlamaForCausalLM(config)
    return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data, **options)


def activations_under_trainer(fixed):
    trainer_of(32, 12, 64, {"gradient_checkpointing": fixed}).train()


def evaluation_under_trainer(fixed):
    options = {"preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1)} if fixed else {}
    trainer = trainer_of(64, 1, 2048, {"per_device_eval_batch_size": 2, "per_device_train_batch_size": 1}, **options)
    trainer.compute_metrics = lambda predictions: {}
    trainer.train()
    trainer.evaluate()


def spread_over_five_lines(fixed):
    class Block(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            x = x.sin()
            x = x.cos()
            x = x.sin()
            return x.cos()

    blocks = [Block(128, 128) for _ in range(12)]
    for _ in range(3):
        x = torch.randn(1024, 128)
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=False) if fixed else block(x)
        x.sum().backward()


# transformers loads these at their first use, which would cost every child seconds.
LOADED = transformers.Trainer, transformers.LlamaForCausalLM
PROGRAMS = (
    logits_and_loss,
    gradient_buckets,
    activations_under_trainer,
    evaluation_under_trainer,
    spread_over_five_lines,
)
run_each(
    {
        program.__name__ + " fixed" * fixed: functools.partial(program, fixed)
        for program in PROGRAMS
        for fixed in (False, True)
    }
)
