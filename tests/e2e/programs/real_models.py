"""Hugging Face models under several optimizers, a Trainer and generate. Each reports sums from its live objects."""

import functools
import itertools

import torch
from forked import run_each
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    ResNetConfig,
    ResNetForImageClassification,
    Trainer,
    TrainingArguments,
)

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=1e-4),
    "momentum": lambda parameters: torch.optim.SGD(parameters, lr=1e-4, momentum=0.9),
    "adamw": torch.optim.AdamW,
}


def small_gpt2():
    config = GPT2Config(vocab_size=2000, n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained("small-gpt2")
    return GPT2LMHeadModel.from_pretrained("small-gpt2")


def distilgpt2():
    return GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")


def resnet18():
    sizes = [64, 128, 256, 512]
    return ResNetForImageClassification(
        ResNetConfig(depths=[2] * 4, hidden_sizes=sizes, layer_type="basic", num_labels=1000)
    )


def batch(model):
    if isinstance(model, ResNetForImageClassification):
        return {"pixel_values": torch.randn(2, 3, 64, 64), "labels": torch.randint(1000, (2,))}
    tokens = torch.randint(2000, (2, 32))
    return {"input_ids": tokens, "labels": tokens}


def size(tensors):
    return sum(tensor.nbytes for tensor in tensors if torch.is_tensor(tensor))


def train(make_model, make_optimizer, set_to_none=False):
    model = make_model().train()
    optimizer = make_optimizer(model.parameters())
    for _ in range(3):
        # Gradients that stay are all alive at the peak, in whichever phase it comes.
        optimizer.zero_grad(set_to_none=set_to_none)
        model(**batch(model)).loss.backward()
        optimizer.step()
    return {
        "parameters": size(model.parameters()),
        "gradients": size(parameter.grad for parameter in model.parameters()),
        "optimizer": size(value for state in optimizer.state.values() for value in state.values()),
    }


def trainer(make_model):
    data = [{"input_ids": row, "labels": row} for row in torch.randint(2000, (24, 16))]
    arguments = TrainingArguments(
        "trainer-out",
        num_train_epochs=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=4,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(make_model(), arguments, train_dataset=data, eval_dataset=data[:8]).train()


def generate(make_model):
    model = make_model().eval()
    model.generate(torch.randint(2000, (2, 8)), min_new_tokens=40, max_new_tokens=40, pad_token_id=0)


PROGRAMS = {
    f"{model.__name__}-{name}": functools.partial(train, model, optimizer)
    for model, (name, optimizer) in itertools.product((small_gpt2, distilgpt2, resnet18), OPTIMIZERS.items())
}
PROGRAMS |= {f"{name}-dropping": functools.partial(program, set_to_none=True) for name, program in PROGRAMS.items()}
for model, use in itertools.product((small_gpt2, distilgpt2), (trainer, generate)):
    PROGRAMS[f"{model.__name__}-{use.__name__}"] = functools.partial(use, model)
run_each(PROGRAMS)
