"""Healthy loops whose steps are hard to count."""

import collections
import copy
import queue
import random
import threading

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from loops.parts import loop, mlp, training, update


@loop
def manual_sgd_without_modules():
    w1, w2 = torch.randn(32, 64, requires_grad=True), torch.randn(64, 1, requires_grad=True)
    x = torch.randn(128, 32)
    for _ in range(25):
        loss = ((x @ w1).tanh() @ w2).square().mean()
        loss.backward()
        with torch.no_grad():
            for w in (w1, w2):
                w -= 0.01 * w.grad
                w.grad = None


@loop
def one_line_of_training():
    model, x = mlp(), torch.randn(16, 32)
    for _ in range(17):
        model(x).sum().backward()


@loop
def one_line_of_inference():
    model = mlp()
    with torch.inference_mode():
        for x in torch.randn(23, 16, 32):
            model(x)


@loop
def generator_and_discriminator():
    generator, critic = nn.Linear(8, 32), mlp()
    first, second = torch.optim.Adam(generator.parameters()), torch.optim.Adam(critic.parameters())
    for _ in range(21):
        fake = generator(torch.randn(16, 8))
        second.zero_grad()
        critic(torch.randn(16, 32)).mean().backward()
        (-critic(fake.detach()).mean()).backward()
        second.step()
        first.zero_grad()
        critic(fake).mean().backward()
        first.step()


@loop
def epochs_with_evaluation():
    model, optimizer = training()
    data = TensorDataset(torch.randn(12 * 16, 32))
    for _ in range(3):
        for (x,) in DataLoader(data, batch_size=16, shuffle=True):
            update(model, optimizer, x)
        with torch.no_grad():
            outputs = [model(x) for (x,) in DataLoader(data, batch_size=4)]
        best = copy.deepcopy(model.state_dict())
    return outputs, best


@loop
def evaluation_first_in_every_tenth_step():
    model, optimizer = training()
    for step in range(35):
        if step % 10 == 0:
            with torch.no_grad():
                scores = [model(torch.randn(8, 32)) for _ in range(6)]
        update(model, optimizer, torch.randn(16, 32))
    return scores


@loop
def final_evaluation_collects_predictions():
    model, optimizer = training()
    for _ in range(20):
        update(model, optimizer, torch.randn(16, 32))
    with torch.no_grad():
        return [model(torch.randn(8, 32)).argmax(1) for _ in range(50)]


@loop
def every_other_update_skipped():
    model, optimizer = training()
    for step in range(30):
        x = torch.randn(16, 32)
        loss = model(x).square().mean()
        if step % 2:
            continue
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@loop
def one_backward_for_each_task():
    model = mlp()
    for _ in range(14):
        outputs = model(torch.randn(16, 32))
        for task in range(4):
            loss = outputs[:, task].mean()
            loss.backward(retain_graph=True)


@loop
def recurrent_with_two_lines_inside():
    cell, head = nn.RNNCell(8, 16), nn.Linear(16, 1)
    optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.01)
    state = torch.zeros(4, 16)
    for sequence in torch.randn(18, 10, 4, 8):
        state = state.detach()
        for frame in sequence:
            frame = frame * 2
            state = cell(frame, state)
        loss = head(state).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@loop
def inference_over_layers():
    embed, layers = nn.Embedding(50, 32), [nn.Linear(32, 32) for _ in range(6)]
    with torch.no_grad():
        for tokens in torch.randint(50, (19, 16)):
            x = embed(tokens)
            for layer in layers:
                y = layer(x)
                x = x + y


@loop
def generation_with_a_growing_cache():
    model = mlp()
    with torch.no_grad():
        for _ in range(2):
            cache = torch.zeros(1, 32)
            for _ in range(20):
                token = model(cache)[-1:]
                cache = torch.cat([cache, token.repeat(1, 4)])


@loop
def closure_inside_the_optimizer():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def closure():
        optimizer.zero_grad()
        loss = model(torch.randn(512, 32)).square().mean()
        loss.backward()
        return loss

    for _ in range(16):
        optimizer.step(closure)


@loop
def reentrant_checkpoints():
    blocks = [nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 32)) for _ in range(4)]
    for _ in range(13):
        x = torch.randn(64, 32, requires_grad=True)
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=True)
        x.sum().backward()


@loop
def data_made_by_another_thread():
    model, optimizer = training()
    batches = queue.Queue(maxsize=4)
    threading.Thread(target=lambda: [batches.put(torch.randn(16, 32)) for _ in range(33)]).start()
    for _ in range(33):
        update(model, optimizer, batches.get())


@loop
def no_loop():
    layers = [nn.TransformerEncoderLayer(16, 2, 32) for _ in range(10)]
    nn.Sequential(nn.Embedding(10, 16), *layers)(torch.randint(10, (4, 4))).sum().backward()


@loop
def warm_up_step_before_the_loop():
    model, optimizer = training()
    for _ in range(3):
        update(model, optimizer, torch.randn(16, 32))
    step = 0
    while step < 22:
        update(model, optimizer, torch.randn(16, 32))
        step += 1


@loop
def function_called_on_ready_batches():
    model, optimizer = training()
    for x in torch.randn(27, 16, 32):
        update(model, optimizer, x)


@loop
def micro_batches_in_an_inner_loop():
    model, optimizer = training()
    for _ in range(7):
        batch = torch.randn(64, 32)
        for x in batch.chunk(4):
            model(x).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


@loop
def losses_summed_before_one_backward():
    model, optimizer = training()
    for _ in range(12):
        loss = 0
        for _ in range(3):
            loss = loss + model(torch.randn(16, 32)).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@loop
def most_updates_skipped():
    model, optimizer = training()
    for step in range(32):
        loss = model(torch.randn(16, 32)).square().mean()
        if step % 4 == 0:
            loss.backward()
            optimizer.step()


@loop
def two_branches_of_forward():
    model, optimizer = training()
    for step in range(30):
        x = torch.randn(16, 32)
        if step % 3 == 0:  # noqa: SIM108 - each branch needs its own line
            loss = model(x * 2).sum()
        else:
            loss = model(x).mean()
        loss.backward()
        optimizer.step()


@loop
def two_branches_with_their_own_backward():
    model, optimizer = training()
    for step in range(30):
        x = torch.randn(16, 32)
        if step % 2:
            model(x).sum().backward()
        else:
            model(x).mean().backward()
        optimizer.step()


@loop
def same_model_on_two_views():
    model, optimizer = training()
    for _ in range(15):
        first, second = [model(torch.randn(16, 32)) for _ in range(2)]
        (first - second).square().mean().backward()
        optimizer.step()


@loop
def teacher_and_student():
    model, optimizer = training()
    teacher = copy.deepcopy(model)
    for _ in range(18):
        x = torch.randn(16, 32)
        with torch.no_grad():
            target = teacher(x)
        (model(x) - target).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            for old, new in zip(teacher.parameters(), model.parameters()):
                old.data = 0.9 * old + 0.1 * new


@loop
def functional_gradients():
    weights = [torch.randn(32, 64, requires_grad=True), torch.randn(64, 1, requires_grad=True)]
    for _ in range(19):
        loss = ((torch.randn(16, 32) @ weights[0]).relu() @ weights[1]).mean()
        gradients = torch.autograd.grad(loss, weights)
        weights = [(w - 0.1 * g).detach().requires_grad_() for w, g in zip(weights, gradients)]


@loop
def gradient_penalty():
    model, optimizer = training()
    for _ in range(16):
        x = torch.randn(16, 32, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        optimizer.zero_grad()
        slope.square().mean().backward()
        optimizer.step()


@loop
def inner_steps_on_the_input():
    model, optimizer = training()
    for _ in range(11):
        x = torch.randn(16, 32, requires_grad=True)
        for _ in range(5):
            (slope,) = torch.autograd.grad(model(x).sum(), x)
            x = (x + 0.1 * slope.sign()).detach().requires_grad_()
        update(model, optimizer, x)


@loop
def episodes_of_varying_length():
    policy, optimizer = training()
    for _ in range(15):
        scores = []
        for _ in range(random.randint(3, 12)):
            scores.append(policy(torch.randn(1, 32)).log_softmax(1)[0, 0])
        torch.stack(scores).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


@loop
def one_function_for_training_and_validation():
    model, optimizer = training()
    for _ in range(3):
        for train, batches in ((True, 8), (False, 2)):
            for _ in range(batches):
                with torch.set_grad_enabled(train):
                    loss = model(torch.randn(16, 32)).mean()
                if train:
                    loss.backward()
                    optimizer.step()


@loop
def fresh_model_for_each_fold():
    for _ in range(5):
        model, optimizer = training()
        for _ in range(6):
            update(model, optimizer, torch.randn(16, 32))


@loop
def requests_served_by_a_function():
    model = mlp()

    @torch.no_grad()
    def serve(size):
        x = torch.randn(size, 32)
        return model(x).softmax(1).argmax(1).tolist()

    for _ in range(28):
        serve(random.randint(1, 64))


@loop
def one_line_of_inference_through_equal_layers():
    model = nn.Sequential(*[nn.Linear(32, 32) for _ in range(5)])
    x = torch.randn(16, 32)
    with torch.no_grad():
        for _ in range(21):
            model(x)


@loop
def five_batches_of_inference():
    model = mlp()
    with torch.no_grad():
        for x in torch.randn(5, 16, 32):
            model(x)


@loop
def inference_over_epochs_of_a_loader():
    model = mlp()
    loader = DataLoader(TensorDataset(torch.randn(9 * 4, 32)), batch_size=4)
    with torch.no_grad():
        for _ in range(5):
            for (x,) in loader:
                model(x).sum().item()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 32), nn.Linear(32, 50)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(32, 2, 64) for _ in range(3))

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)

    @torch.no_grad()
    def generate(self, tokens, count):
        for _ in range(count):
            logits = self(tokens)
            tokens = torch.cat([tokens, logits[-1:].argmax(-1)])
        return tokens


@loop
def generation_for_several_prompts():
    model = Decoder().eval()
    for _ in range(4):
        model.generate(torch.randint(50, (3, 1)), 9)


@loop
def inference_by_either_of_two_models():
    small, large = mlp(16), mlp()
    with torch.no_grad():
        for step in range(30):
            x = torch.randn(16, 32)
            if step % 3:
                small(x)
            else:
                large(x)


@loop
def one_pass_through_equal_layers():
    model = nn.Sequential(*[nn.Sequential(nn.Linear(32, 32), nn.Tanh()) for _ in range(12)])
    model(torch.randn(16, 32)).sum().backward()


@loop
def one_pass_through_a_list_of_weights():
    x = torch.randn(16, 32)
    for layer in [nn.Linear(32, 32) for _ in range(12)]:
        x = layer(x)
        x = x.relu()
    x.sum().backward()


@loop
def acts_in_every_step_and_learns_in_some():
    model, optimizer = training()
    replay = collections.deque(maxlen=10)
    for step in range(100):
        state = torch.randn(32)
        with torch.no_grad():
            replay.append((state, model(state).argmax()))
        if step >= 10 and step % 4 == 0:
            update(model, optimizer, torch.stack([state for state, _ in replay]))


@loop
def truncated_backpropagation():
    cell, state, loss = nn.RNNCell(8, 16), torch.zeros(4, 16), 0
    for step in range(48):
        state = cell(torch.randn(4, 8), state)
        loss = loss + state.mean()
        if step % 6 == 5:
            (loss / 6).backward()
            state, loss = state.detach(), 0


@loop
def larger_model_consulted_now_and_then():
    small, large = mlp(16), mlp(1024)
    with torch.no_grad():
        for step in range(30):
            x = torch.randn(16, 32)
            small(x)
            if step % 5 == 0:
                large(x)


@loop
def forward_called_directly():
    model = Decoder().eval()
    with torch.no_grad():
        for _ in range(14):
            model.forward(torch.randint(50, (8, 2)))


@loop
def layers_applied_by_the_loop_itself():
    layers = [nn.Linear(32, 32) for _ in range(6)]
    with torch.no_grad():
        for _ in range(13):
            x = torch.randn(16, 32)
            for layer in layers:
                x = layer(x)


@loop
def inference_without_modules():
    w1, w2 = torch.randn(32, 64), torch.randn(64, 1)
    for _ in range(24):
        x = torch.randn(16, 32)
        hidden = (x @ w1).relu()
        (hidden @ w2).sum().item()


@loop
def a_thread_for_each_request():
    model = mlp()

    def serve():
        with torch.no_grad():
            x = torch.randn(16, 32)
            model(x)

    for _ in range(20):
        thread = threading.Thread(target=serve)
        thread.start()
        thread.join()


@loop
def mixed_precision():
    model, optimizer = training()
    for _ in range(12):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            loss = model(torch.randn(16, 32)).float().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
