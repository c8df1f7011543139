"""Programs with a peak that can be lowered, and their fixes."""

import torch

from loops.parts import loop, mlp, training, update


@loop
def evaluation_without_no_grad_in_each_epoch():
    model, optimizer = training()
    for _ in range(3):
        for _ in range(8):
            update(model, optimizer, torch.randn(16, 32))
        model(torch.randn(4096, 32)).argmax(1)  # evaluation_without_no_grad_in_each_epoch


@loop
def one_pass_through_trained_layers():
    model = torch.nn.Sequential(*[torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh()) for _ in range(12)])
    for _ in range(8):
        model(torch.randn(16, 32)).sum().backward()
    model(torch.randn(16384, 32)).argmax(1)  # one_pass_through_trained_layers


@loop
def checkpoint_loaded_beside_the_model():
    model = mlp(2048)
    torch.save(model.state_dict(), "weights.pt")
    model.load_state_dict(torch.load("weights.pt"))  # checkpoint_loaded_beside_the_model
    with torch.no_grad():
        model(torch.randn(4, 32))


@loop
def checkpoint_mapped():
    model = mlp(2048)
    torch.save(model.state_dict(), "mapped.pt")
    model.load_state_dict(torch.load("mapped.pt", mmap=True))
    with torch.no_grad():
        model(torch.randn(4, 32))
