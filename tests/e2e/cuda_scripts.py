"""Short programs for the stand-in GPU, with a prelude that makes tensors and calls tests/fake_cuda/extension.c."""

import fake_gpu
import harness

PRELUDE = f"""
import contextlib, ctypes, json, os, torch
MIB = 1 << 20
EXTENSION = {str(fake_gpu.FOLDER / "libextension.so")!r}
extension = ctypes.CDLL(EXTENSION)
for function in (extension.runtime_malloc, extension.driver_malloc, extension.map_on_host):
    function.restype = ctypes.c_void_p
def empty(mib, device="cuda"):
    return torch.empty(mib * MIB, dtype=torch.uint8, device=device)
"""


def trace(folder, source, *arguments, **options):
    """The helper `empty` comes from a module that reports leave out, so that sites are the caller's lines."""
    harness.write_script(folder, PRELUDE, "site-packages/prelude.py")
    script = harness.write_script(folder, source)
    script.write_text("from prelude import *\n" + script.read_text())
    options["env"] = {"PYTHONPATH": folder / "site-packages", **options.get("env", {})}
    return fake_gpu.trace(folder, script, *arguments, **options)


def by_line(sites, key="bytes"):
    return {usage["site"]["line"]: usage[key] for usage in sites}


def flat_text(run, *flags):
    """The text report without its line breaks and alignment."""
    return " ".join(run.text(*flags).split())
