"""The disk cache when it is damaged, read-only, full, shared, or someone else's."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import pytest

import undertow as ut
from faults.harness import check_gradient, finished, in_new_process, started
from fuzz.guards import forget_programs
from undertow.backends.cpu import linker, target
from undertow.runtime import compilation, disk

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")


def counted(prepare=None):
    """Prints whether any block was compiled, and whether any was loaded."""
    if prepare:
        globals()[prepare]()
    before = ut.stats()
    check_gradient()
    print(ut.stats().compiles > before.compiles, ut.stats().disk_hits > before.disk_hits, end="")


COMPILED, LOADED = "True False", "False True"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert in_new_process(counted, cache_dir=folder) == COMPILED
    return folder


@pytest.fixture
def cache(filled, monkeypatch):
    """A copy of a filled cache, in a place that another user can reach."""
    monkeypatch.setenv("REHEARSAL_CACHE", str(filled))
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        yield shutil.copytree(filled, Path(parent, "cache"))


def everything(folder):
    return [folder, *folder.rglob("*")]


def test_a_sound_cache_is_loaded(cache):
    assert in_new_process(counted, cache_dir=cache) == LOADED


DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "one bit flipped": lambda path: path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1])),
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "a named pipe": lambda path: (path.unlink(), os.mkfifo(path, 0o600)),
    "a link to itself": lambda path: (path.unlink(), path.symlink_to(path)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_not_loaded(damage, tmp_path):
    key = disk.key_of("text")
    disk.store(tmp_path, key, b"code")
    DAMAGES[damage](tmp_path / "kernels" / key)
    assert disk.load(tmp_path, key) is None
    disk.store(tmp_path, key, b"code")
    assert disk.load(tmp_path, key) == (None if damage == "a folder" else b"code")


def test_a_damaged_cache_is_mended(cache):
    for path in (cache / "kernels").iterdir():
        DAMAGES["one bit flipped"](path)
    assert [in_new_process(counted, cache_dir=cache) for _ in range(2)] == [COMPILED, LOADED]


def give_up_root():
    """A rehearsal imports all that is needed, since the other user may be unable to read any Python file."""
    with ut.config(cache_dir=os.environ["REHEARSAL_CACHE"]):
        check_gradient()
    forget_programs()
    compilation._libraries.clear()
    if os.geteuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)


def make_read_only(cache):
    for path in everything(cache):
        path.chmod(0o500)
        if os.geteuid() == 0:
            os.chown(path, NOBODY, NOBODY)


def test_a_read_only_cache_is_read_and_left_alone(cache):
    make_read_only(cache)
    assert in_new_process(counted, "give_up_root", cache_dir=cache) == LOADED
    (cache / "kernels").chmod(0o700)
    disk.clear(cache)
    make_read_only(cache)
    assert in_new_process(counted, "give_up_root", cache_dir=cache) == COMPILED
    assert disk.usage(cache) == (0, 0)


@needs_root
def test_another_users_cache_is_neither_read_nor_written(cache):
    for path in everything(cache):
        path.chmod(0o755)
    assert in_new_process(counted, "give_up_root", cache_dir=cache) == COMPILED


@needs_root
@pytest.mark.parametrize("depth", range(3))
def test_nothing_is_loaded_through_a_folder_or_file_of_another_user(depth, tmp_path):
    key = disk.key_of("text")
    disk.store(tmp_path, key, b"code")
    os.chown([tmp_path, tmp_path / "kernels", tmp_path / "kernels" / key][depth], NOBODY, NOBODY)
    assert disk.load(tmp_path, key) is None


@pytest.mark.parametrize("bit", [0o020, 0o002])
@pytest.mark.parametrize("depth", range(3))
def test_nothing_is_loaded_through_a_folder_or_file_that_others_can_write_to(depth, bit, tmp_path):
    key = disk.key_of("text")
    disk.store(tmp_path, key, b"code")
    [tmp_path, tmp_path / "kernels", tmp_path / "kernels" / key][depth].chmod(0o700 | bit)
    assert disk.load(tmp_path, key) is None


def test_a_cache_that_others_can_write_to_is_neither_read_nor_written(cache):
    cache.chmod(0o777)
    files = {path: path.stat().st_ino for path in everything(cache)}
    assert in_new_process(counted, cache_dir=cache) == COMPILED
    assert {path: path.stat().st_ino for path in everything(cache)} == files


def test_a_new_cache_is_private_whatever_the_umask(tmp_path):
    before = os.umask(0)
    try:
        disk.store(tmp_path / "new", disk.key_of("text"), b"code")
    finally:
        os.umask(before)
    assert disk.load(tmp_path / "new", disk.key_of("text")) == b"code"


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def test_a_full_disk_leaves_no_partial_file(tmp_path):
    assert in_new_process(counted, "fill_the_disk", cache_dir=tmp_path) == COMPILED
    assert not list((tmp_path / "kernels").iterdir())


def test_only_the_caches_own_files_are_deleted(cache):
    (cache / "kernels" / "notes.txt").write_text("mine")
    (cache / "kernels" / f"{disk.key_of('text')}.left_over.part").write_text("of a process that died")
    disk.clear(cache)
    assert [path.name for path in (cache / "kernels").iterdir()] == ["notes.txt"]


def trim_after_every_store():
    disk.MAX_BYTES, disk._TRIM_ONE_IN = 20_000, 1


def test_processes_share_a_cache_while_one_keeps_trimming_it(tmp_path):
    for process in [started(counted, name, cache_dir=tmp_path) for name in (None, None, "trim_after_every_store")]:
        finished(process)
    assert all(disk.load(tmp_path, path.name) for path in (tmp_path / "kernels").iterdir())


def be_another_version():
    linker.version = lambda: "0.1"


def be_another_processor():
    other = target.host()._replace(cpu="generic")
    target.host = lambda: other


@pytest.mark.parametrize("change", ["be_another_version", "be_another_processor"])
def test_code_for_another_version_or_processor_is_not_loaded(change, cache):
    assert in_new_process(counted, change, cache_dir=cache) == COMPILED
