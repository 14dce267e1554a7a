"""Files are replaced whole, and bad ones are refused."""

import io
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from samples import assert_same_model, sample

import isgd


@pytest.fixture
def model():
    return isgd.FTRL("squared_error", 0.5).fit(*sample())


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, **changes):
    with np.load(path) as file:
        arrays = dict(file)
    np.savez(path, **arrays | changes)


def test_a_process_killed_while_saving_leaves_the_earlier_file(model, path):
    script = f"""
import os, numpy, isgd
write = numpy.lib.format.write_array
def write_until_killed(file, array, **options):
    if array.size > 100_000:
        print("halfway", flush=True)
        input()
    write(file, array, **options)
numpy.lib.format.write_array = write_until_killed
isgd.FTRL("hinge", 1.0).fit(numpy.ones((1, 100_000)), [1]).save({str(path)!r})
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        assert process.stdout.readline() == "halfway\n"
        process.kill()
    assert_same_model(isgd.load(path), model, tolerance=0)


def test_a_failed_save_leaves_the_earlier_file_and_no_other(model, path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        isgd.FTRL("hinge", 1.0).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert_same_model(isgd.load(path), model, tolerance=0)


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_the_name_the_link_and_the_permissions(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o600)
    isgd.SGD("hinge", 1.0).save(str(link))
    assert link.is_symlink()
    assert isinstance(isgd.load(path), isgd.SGD)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_subclass_is_refused(tmp_path):
    class Mine(isgd.FTRL):
        pass

    with pytest.raises(ValueError, match="Cannot save a Mine"):
        Mine("hinge", 1.0).save(tmp_path / "model.npz")


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        isgd.load(tmp_path / "absent.npz")


def test_a_truncated_file_is_refused(path):
    contents = path.read_bytes()
    for size in [0, 1, *range(2, len(contents), 37), len(contents) - 1]:
        path.write_bytes(contents[:size])
        with pytest.raises(ValueError, match="truncated or damaged"):
            isgd.load(path)


def test_a_flipped_bit_is_refused_or_harmless(model, path):
    contents, n_refused = path.read_bytes(), 0
    places = range(0, len(contents), 5)
    for place in places:
        damaged = bytearray(contents)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        try:
            loaded = isgd.load(path)
        except ValueError:
            n_refused += 1
        else:
            assert_same_model(loaded, model, tolerance=0)
    assert n_refused > len(places) / 2


def test_foreign_files_are_refused(model, path):
    np.savez(path, coef=np.ones(3))
    with pytest.raises(ValueError, match="not a model saved by isgd"):
        isgd.load(path)
    path.write_bytes(pickle.dumps(model))
    with pytest.raises(ValueError, match="not a model saved by isgd"):
        isgd.load(path)


def test_a_newer_file_is_refused(path):
    rewrite(path, isgd_version=4)
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        isgd.load(path)


def test_a_class_that_is_no_model_is_refused(path):
    rewrite(path, model=np.frombuffer(b'{"dict": [["class", "load"]]}', np.uint8))
    with pytest.raises(ValueError, match="holds a load"):
        isgd.load(path)


def test_pickled_members_are_refused(path):
    rewrite(path, extra=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="damaged"):
        isgd.load(path)


def test_a_file_cannot_ask_for_more_memory_than_its_size(path):
    contents, header = path.read_bytes(), io.BytesIO()
    stated = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(header, stated)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extra.npy", header.getvalue())
    with pytest.raises(ValueError, match="does not hold"):
        isgd.load(path)
    path.write_bytes(contents)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("extra.npy", bytes(10**6))
    with pytest.raises(ValueError, match="larger than the file"):
        isgd.load(path)
