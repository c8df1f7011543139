"""Whatever the host does to the trace, the program runs on to the same result."""

import ctypes.util
import resource
import shutil

import pytest

import libtorch
import namespaces
import raw_trace
from harness import CACHE, MIB, PROGRAMS, PYTHON, SHIM, bare, trace

STEADY = PROGRAMS / "steady.py"
QUIET = {"MEMTRACE_QUIET": "1"}


@pytest.fixture(scope="module")
def loss(once):
    return once("steady-bare", lambda folder: bare(folder, STEADY)).printed


@pytest.fixture(scope="module")
def figures(once):
    return counted(once("steady", lambda folder: trace(folder, STEADY)))


def counted(run):
    report = run.report()
    return report["complete"], report["devices"]["cpu"]["allocations"], report["devices"]["cpu"]["peak_bytes"]


def assert_one_warning(run, cause):
    (warning,) = run.stderr.splitlines()
    assert cause in warning


def assert_says_incomplete(run, cause):
    report = run.report()
    assert not report["complete"]
    assert any(cause in problem for problem in report["problems"]), report["problems"]


def test_a_disk_that_fills(tmp_path, loss):
    then_copy = ["sh", "-c", '"$@" && cp -r disk/. memtrace-out', "sh", PYTHON, STEADY]
    command = namespaces.on_disk(tmp_path / "disk", "size=600k", then_copy)
    run = trace(tmp_path, command, env={"MEMTRACE_OUT": "disk", **QUIET})
    assert run.printed == loss
    assert_one_warning(run, "No space left")
    assert_says_incomplete(run, "No space left")


@pytest.mark.parametrize(("options", "cause"), [("ro", "Read-only"), ("size=4k", "No space left")])
def test_a_disk_that_takes_nothing(tmp_path, options, cause):
    command = namespaces.on_disk(tmp_path / "memtrace-out", options, libtorch.churn(10_000))
    run = trace(tmp_path, command, env=QUIET)
    assert run.stdout == "done\n"
    assert_one_warning(run, cause)


def test_an_output_folder_that_cannot_be_made(tmp_path, loss):
    (tmp_path / "memtrace-out").write_text("a file of the user's")
    run = trace(tmp_path, STEADY, env=QUIET)
    assert run.printed == loss
    assert_one_warning(run, "memtrace-out")
    assert run.out.read_text() == "a file of the user's"


def test_a_file_size_limit_that_the_program_sets(tmp_path, loss):
    run = trace(tmp_path, STEADY, "resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))", env=QUIET)
    assert run.printed == loss
    assert_one_warning(run, "file size limit")
    assert_says_incomplete(run, "file size limit")


@pytest.mark.parametrize("limit", [0, 100, 300_000])
def test_a_file_size_limit_does_not_kill_a_program_that_has_no_handler_for_it(tmp_path, limit):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    run = trace(tmp_path, libtorch.churn(100_000), env=QUIET, preexec_fn=set_limit)
    assert run.stdout == "done\n"
    assert_one_warning(run, "file size limit")


def test_an_output_folder_that_is_deleted(tmp_path, loss):
    run = trace(tmp_path, STEADY, "shutil.rmtree('memtrace-out')", env=QUIET)
    assert run.printed == loss
    assert_one_warning(run, "deleted")
    assert not run.files() or not run.report()["complete"]


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_closed_descriptors_whose_numbers_the_program_uses_again(tmp_path, loss, figures):
    mischief = "os.closerange(3, 4096); own = [open(f'own-{n}', 'w') for n in range(20)]; os.chdir('/')"
    run = trace(tmp_path, STEADY, mischief, env=QUIET)
    assert run.printed == loss
    assert [path.stat().st_size for path in tmp_path.glob("own-*")] == [0] * 20
    assert counted(run) == figures


def test_closed_standard_streams_do_not_send_output_into_the_trace(tmp_path):
    run = trace(tmp_path, ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *libtorch.churn()])
    assert len(raw_trace.only_process(run).blocks) == 101


@pytest.mark.parametrize("order", ["{shim} {malloc}", "{malloc} {shim}"], ids=["after", "before"])
@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal"])
def test_another_malloc_preloaded(tmp_path, name, order, loss, figures):
    if not (malloc := ctypes.util.find_library(name)):
        pytest.skip(f"{name} is not installed")
    is_loaded = f"assert {name!r} in open('/proc/self/maps').read()"
    run = trace(tmp_path, STEADY, is_loaded, env={"LD_PRELOAD": order.format(shim=SHIM, malloc=malloc)})
    assert run.printed == loss
    assert counted(run) == figures


def test_a_second_copy_of_the_library_stands_aside(tmp_path, loss, figures):
    copy = shutil.copy(SHIM, tmp_path / "copy.so")
    run = trace(tmp_path, STEADY, env={"LD_PRELOAD": f"{SHIM} {copy}", "MEMTRACE_HEAP": "1"})
    assert run.printed == loss
    assert counted(run) == figures
    assert len(raw_trace.processes(run)) == run.stderr.count("peak tensor memory") == 1


@pytest.mark.matrix
def test_threads_with_the_smallest_stack_lose_little_of_it(tmp_path):
    stated_bound = 2048
    program = PROGRAMS / "small_stacks.py"
    untraced = bare(tmp_path, program).printed
    run = trace(tmp_path, program, env={"MEMTRACE_NATIVE": "always", "MEMTRACE_HEAP": "1", "MEMTRACE_MAX_SIZE": "4MiB"})
    extra = {name: used - untraced[name] for name, used in run.printed.items()}
    assert max(extra.values()) <= stated_bound, extra
    process = raw_trace.only_process(run)
    assert len(process.files) > 1
    assert any("libtorch" in getattr(frame, "module", "") for frame in process.ooms[0].context.native)


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_torch_loaded_with_global_symbols(tmp_path, loss, figures):
    run = trace(tmp_path, STEADY, env={"TORCH_USE_RTLD_GLOBAL": "1"})
    assert run.printed == loss
    assert counted(run) == figures


def test_torch_compile_names_the_users_line_and_not_generated_code(tmp_path):
    source = """
        import torch

        def gate(x):
            return x.sin() * x.cos()

        x = torch.rand(1 << 18)
        compiled = torch.compile(gate)
        assert torch.allclose(compiled(x), gate(x))
        kept = [compiled(x) for _ in range(20)]  # compiled
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": CACHE / "inductor", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    run = trace(tmp_path, source, env=env)
    report = run.report()
    top = report["devices"]["cpu"]["peak_sites"][0]
    assert top["site"]["file"].endswith("train.py")
    assert (top["bytes"], top["count"]) == (20 * MIB, 20)
    assert report["complete"], report["problems"]


@pytest.mark.matrix
@pytest.mark.free_threaded
def test_threads_that_allocate_while_the_interpreter_shuts_down(tmp_path):
    """The threads stay in C++: one that came back for the GIL during shutdown would abort PyTorch by itself."""
    source = """
        import atexit, ctypes, sys, threading
        import torch

        class LateFinalizer:
            def __del__(self, empty=torch.empty):
                empty(777, dtype=self.dtype)

        late = LateFinalizer()
        late.dtype = torch.uint8
        atexit.register(torch.empty, 555, dtype=torch.uint8)
        extension = ctypes.CDLL(sys.argv[1])
        for _ in range(2):
            threading.Thread(target=extension.AllocateForEver, daemon=True).start()
        extension.WaitForAllocations()
    """
    run = trace(tmp_path, source, libtorch.extension("churner"), env={"MEMTRACE_MAX_SIZE": "4MiB"})
    report = run.report()
    assert report["complete"], report["problems"]
    assert report["processes"][0]["exit_status"] == 0
    assert report["devices"]["cpu"]["allocations"] > 100
    assert 777 <= report["devices"]["cpu"]["peak_bytes"] <= 777 + 2 * 64


def test_an_unknown_python_loses_its_stacks_with_one_notice(tmp_path):
    preload = f"{SHIM} {libtorch.extension('future_python')}"
    run = trace(tmp_path, libtorch.churn(), env={"LD_PRELOAD": preload, **QUIET})
    assert_one_warning(run, "3.99.0")
    assert counted(run) == (True, 101, 4096 + 64)
