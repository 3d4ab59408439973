"""What `save` does with whatever is at its path."""

import errno
import os
import re
import stat
import sys
import tempfile
from pathlib import Path

import pytest
import rboost
from helpers import run_python, table

needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs Unix's kinds of file")
needs_root = pytest.mark.skipif(
    sys.platform == "win32" or os.getuid() != 0, reason="only root can give a file away"
)


@pytest.fixture(scope="module")
def model():
    return rboost.BoostingTreeRegressor(n_estimators=2).fit(*table()).model_


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"earlier")
    return path


@needs_unix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o750])
def test_the_mode_is_kept(model, earlier, mode):
    earlier.chmod(mode)
    model.save(earlier)
    assert stat.S_IMODE(earlier.stat().st_mode) == mode
    assert earlier.read_bytes() == model.to_bytes()


@needs_root
def test_the_owner_and_the_group_are_kept(model, earlier):
    os.chown(earlier, 4321, 8765)
    model.save(earlier)
    assert (earlier.stat().st_uid, earlier.stat().st_gid) == (4321, 8765)


@needs_root
def test_a_member_of_the_files_group_can_save_and_keeps_the_group(model):
    code = """
import os, rboost
model = rboost.Model.load("model")
os.setgroups([8765]), os.setgid(4322), os.setuid(4322)
model.save("model")
"""
    # Other users cannot reach pytest's own temporary directories.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        model.save(path)
        os.chown(path, 4321, 8765)
        path.chmod(0o660)
        path.parent.chmod(0o777)
        run_python(code, cwd=directory)
        assert (path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) == (8765, 0o660)


@pytest.mark.parametrize("name", ["model", "modèle 模型.rboost"])
def test_a_file_is_replaced_and_nothing_is_left_beside_it(model, tmp_path, name):
    (tmp_path / name).write_bytes(b"earlier")
    model.save(tmp_path / name)
    assert rboost.Model.load(tmp_path / name).to_bytes() == model.to_bytes()
    assert os.listdir(tmp_path) == [name]


def test_a_missing_folder_is_reported_as_such(model, tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        model.save(tmp_path / "nowhere" / "model")
    assert re.search("(?i)no such file|path", caught.value.strerror)


def test_a_read_only_file_is_refused(model, earlier):
    earlier.chmod(0o444)
    with pytest.raises(PermissionError) as caught:
        model.save(earlier)
    assert (caught.value.errno, caught.value.filename) == (errno.EACCES, str(earlier))
    assert earlier.read_bytes() == b"earlier"


@needs_unix
@pytest.mark.parametrize("exists", [True, False])
def test_links_are_followed(model, tmp_path, exists):
    (tmp_path / "releases").mkdir()
    (tmp_path / "current").symlink_to(tmp_path / "releases" / "newest")
    (tmp_path / "releases" / "newest").symlink_to("third")
    if exists:
        (tmp_path / "releases" / "third").touch()
    model.save(tmp_path / "current")
    assert (tmp_path / "current").is_symlink()
    assert (tmp_path / "releases" / "newest").is_symlink()
    assert (tmp_path / "releases" / "third").read_bytes() == model.to_bytes()


@needs_unix
def test_a_pipe_gets_the_bytes_and_stays(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        model.save(tmp_path / "pipe")
        assert reader.read() == model.to_bytes()
    assert (tmp_path / "pipe").is_fifo()


@needs_unix
def test_a_device_stays(model):
    controller, terminal = os.openpty()
    with open(controller, "rb", buffering=0) as reader, open(terminal, "wb"):
        model.save(os.ttyname(terminal))
        assert reader.read(7) == model.to_bytes()[:7]
        assert stat.S_ISCHR(os.stat(os.ttyname(terminal)).st_mode)


@needs_unix
@pytest.mark.parametrize("name", ["nowhere/model", "model/inside", "folder", "loop", "n" * 300])
def test_errors_are_those_of_pythons_open(model, earlier, name, monkeypatch):
    monkeypatch.chdir(earlier.parent)
    os.mkdir("folder")
    os.symlink("loop", "loop")
    with pytest.raises(OSError, match="Errno") as expected, open(name, "wb"):
        pass
    with pytest.raises(expected.type) as caught:
        model.save(name)
    assert str(caught.value) == str(expected.value)
    assert (caught.value.errno, caught.value.filename) == (expected.value.errno, name)
    assert sorted(os.listdir()) == ["folder", "loop", "model"]
