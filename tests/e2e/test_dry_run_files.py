"""A dry run damages nothing."""

import ctypes
import os

import pytest

import dry_runs
import harness

LANDLOCK_CREATE_RULESET = 444


def contents(folder):
    paths = (path for path in folder.rglob("*") if "memtrace-out" not in path.parts)
    return {
        str(path.relative_to(folder)): (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in paths
    }


def project(folder):
    for name in ("old.pt", "kept/old.pt", "kept/deep/old.pt"):
        harness.write_script(folder, "weights", name)
    (folder / "latest").symlink_to("kept")
    return folder


@pytest.mark.parametrize("seed", range(8))
def test_the_job_sees_its_changes_as_in_a_real_run_and_no_file_changes(tmp_path, seed):
    command = [harness.PYTHON, dry_runs.PROGRAMS / "files.py", seed]
    before = contents(project(tmp_path / "dry"))
    dry = dry_runs.run(tmp_path / "dry", command, flags=["--out", tmp_path / "traces"])
    assert dry.stdout == harness.bare(project(tmp_path / "real"), command).stdout
    assert contents(tmp_path / "dry") == before


def test_checkpoints_of_each_library_are_diverted_and_named(tmp_path):
    pytest.importorskip("safetensors")
    source = """
        import os, sqlite3, numpy, safetensors.torch, torch
        weights = {"w": torch.arange(4, device="cuda")}
        torch.save(weights, "old.pt")
        safetensors.torch.save_file(weights, "latest/old.pt")
        numpy.save("new.npy", numpy.ones(3))
        sqlite3.connect("log.db").execute("create table steps (loss)")
        os.remove("kept/deep/old.pt")
        print(torch.load("old.pt")["w"].tolist(), safetensors.torch.load_file("kept/old.pt")["w"].tolist())
    """
    script = harness.write_script(project(tmp_path), source)
    before = contents(tmp_path)
    run = dry_runs.aloud(tmp_path, script)
    assert run.stdout.startswith("[0, 1, 2, 3] [0, 1, 2, 3]")
    assert "discarded: kept/old.pt, log.db, new.npy, old.pt." in run.stderr
    assert "still there: kept/deep/old.pt." in run.stderr
    assert contents(tmp_path) == before


def test_the_kernel_refuses_what_the_hooks_cannot_see(tmp_path):
    if ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, 0, 0, 1) < 2:
        pytest.skip("this kernel has no Landlock, or one from before Linux 5.19")
    before = contents(project(tmp_path))
    dry_runs.run(tmp_path, ["env", "-i", "/bin/sh", "-c", "echo garbage > old.pt; rm kept/old.pt"], status=1)
    assert contents(tmp_path) == before


def test_downloads_stay_and_replace_nothing(tmp_path):
    model = "hub/models--someone--model"
    harness.write_script(tmp_path, "weights", f"{model}/blobs/1a2b")
    line = (
        f"cd {model} && echo garbage > blobs/1a2b && echo new > blobs/3c4d && mkdir -p snapshots/main"
        " && ln -s ../../blobs/3c4d snapshots/main/config.json && echo garbage > snapshots/main/model.safetensors"
    )
    dry_runs.run(tmp_path, ["sh", "-c", line])
    assert (tmp_path / model / "blobs/1a2b").read_text() == "weights"
    assert os.listdir(tmp_path / model / "snapshots/main") == ["config.json"]
    assert (tmp_path / model / "snapshots/main/config.json").read_text() == "new\n"


def test_only_what_was_named_is_kept_and_the_scratch_folder_goes(tmp_path):
    (tmp_path / "tmp").mkdir()
    command = ["sh", "-c", "mkdir logs && echo 1 > logs/a && echo 2 > model.pt"]
    dry_runs.run(tmp_path, command, flags=["--keep", "logs"], env={"TMPDIR": tmp_path / "tmp"})
    assert sorted(contents(tmp_path)) == ["logs", "logs/a", "tmp"]


def test_trackers_and_uploads_are_off(tmp_path):
    pytest.importorskip("huggingface_hub")
    source = """
import os, huggingface_hub as hub
repository = hub.create_repo("someone/model")
hub.HfApi().upload_file(path_or_fileobj=b"garbage", path_in_repo="model.pt", repo_id=repository.repo_id)
print(repository.repo_id, os.environ["WANDB_MODE"])
"""
    # Offline, any request would raise before it is sent.
    run = dry_runs.run(tmp_path, [harness.PYTHON, "-c", source], env={"WANDB_MODE": "online", "HF_HUB_OFFLINE": 1})
    assert run.stdout == "someone/model disabled\n"
