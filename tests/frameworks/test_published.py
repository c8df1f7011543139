"""A dry run gives figures that others have measured on real cards. docs/reference/dry-run-accuracy.md names them."""

import json
from pathlib import Path

import pytest

import dry_runs
import harness
from harness import MIB

PROGRAMS = Path(__file__).with_name("programs")


@pytest.mark.parametrize(
    "ranks, arguments, gibibytes", [(8, ["1"], 49.59), (8, ["2", "plain"], 82.4), (128, ["2", "plain"], 67.0)]
)
def test_llama_under_fsdp2(tmp_path, framework, ranks, arguments, gibibytes):
    python = framework("torch2.10") / "python"
    command = dry_runs.torchrun(ranks, PROGRAMS / "llama_fsdp2.py", *arguments, python=python)
    reserved = dry_runs.run(tmp_path, command, card=f"{ranks}xh100:95GiB").printed
    print(reserved)
    assert reserved == pytest.approx(gibibytes, rel=0.01)


def test_a_conv3d_with_its_workspace(tmp_path):
    allocated = dry_runs.run(tmp_path, PROGRAMS / "conv3d.py", "a").printed
    print(allocated)
    assert allocated == pytest.approx(17, rel=0.1)


def test_the_networks_of_xmem(tmp_path, framework):
    """MnasNet with AdamW and a batch of 200 is left out, as a dry run is known to miss what it kept cached."""
    published = {
        "convnext_tiny:AdamW:300": 4622,
        "convnext_tiny:SGD:700": 10520,
        "mnasnet1_0:SGD:700": 5654,
        "mobilenet_v3_large:AdamW:600": 5230,
        "convnext_base:AdamW:400": None,
        "convnext_base:SGD:500": None,
        "convnext_base:SGD:700": None,
    }
    command = [framework("torch2.6") / "python", PROGRAMS / "convnets.py", *(f"{name}:86:1000" for name in published)]
    # A report on the OOMs follows the program's line.
    run = dry_runs.run(tmp_path, command, card="rtx3060", flags=["--steps", "all"])
    reserved = json.loads(run.stdout.splitlines()[0])
    print(reserved)
    assert list(reserved.values()) == [each and pytest.approx(each, rel=0.08) for each in published.values()]


def test_ranks_that_touch_the_first_card_leave_a_context_there(tmp_path, framework):
    source = """
        import os, torch, torch.distributed as dist
        torch.ones(1, device="cuda", requires_grad=True).sum().backward()
        card = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(card)
        dist.init_process_group("nccl", device_id=card)
        dist.barrier()
        if card.index == 0:
            free, total = torch.cuda.mem_get_info()
            print(total - free)
        dist.barrier()
    """
    command = dry_runs.torchrun(8, harness.write_script(tmp_path, source), python=framework("torch2.8") / "python")
    used = dry_runs.run(tmp_path, command, card="8xh100").printed / MIB
    print(used)
    assert used == pytest.approx(5856, rel=0.15)


@pytest.mark.parametrize("version", ["2.6", "2.8", "2.10"])
def test_ranks_exchange_real_values_on_older_versions(tmp_path, framework, version):
    dry_runs.assert_exchanges_are_real(tmp_path, framework(f"torch{version}") / "python")


def test_a_torch_for_cuda_12_can_ask_about_a_pointer(tmp_path, framework):
    source = "import torch; print(torch.ones(4).pin_memory().is_pinned(), torch.ones(4).is_pinned())"
    run = dry_runs.run(tmp_path, [framework("torch2.8") / "python", harness.write_script(tmp_path, source)])
    assert run.stdout == "True False\n"
