import hashlib
import io
import json
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from filelock import FileLock

from lttta import download
from lttta.data.orders import CORRUPTIONS, CORRUPTIONS_3D, FOLDERS
from lttta.errors import InputError

CIFAR = {
    f"CIFAR-10-C/{name}.npy": random.Random(name).randbytes(4000)
    for name in (*CORRUPTIONS, "labels")
}
TAR = "CIFAR-10-C.tar"


def pack(files, mode="w"):
    """A text in place of a file's bytes makes a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def contents(root):
    return {f.relative_to(root).as_posix(): f.read_bytes() for f in root.rglob("*") if f.is_file()}


class Handler(BaseHTTPRequestHandler):
    """Zenodo's two endpoints. `faults` says how each next request for a file goes wrong."""

    def do_GET(self):
        host = self.server
        if self.path.startswith("/records/"):
            files = [
                {
                    "key": name,
                    "size": len(body),
                    "checksum": f"md5:{hashlib.md5(body).hexdigest()}",
                    "links": {"self": f"{host.url}/files/{name}"},
                }
                for name, body in host.files.items()
            ]
            return self.reply(200, host.record or json.dumps({"files": files}).encode())
        name, fault = self.path.rpartition("/")[2], host.faults.pop(0) if host.faults else None
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        host.requests.append((name, start))
        if fault == "busy":
            return self.reply(503, b"<html>Busy</html>")
        start = 0 if fault == "no ranges" else start
        body = host.files[name][start:]
        if fault == "flip":
            body = body[:-6] + bytes([body[-6] ^ 1]) + body[-5:]
        return self.reply(206 if start else 200, body, len(body) // (2 if fault == "cut" else 1))

    def reply(self, status, body, sent=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def host(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.files, server.faults, server.requests, server.record = {TAR: pack(CIFAR)}, [], [], None
    monkeypatch.setattr(download, "ZENODO", f"{server.url}/records")
    monkeypatch.setattr(download, "EPFL", f"{server.url}/files")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1024)
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=lambda _: None))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def fetch(root, name="cifar10c"):
    return download.main([name, "--root", str(root)])


def test_a_benchmark_is_fetched_once_and_nothing_else_is_left(tmp_path, host):
    assert fetch(tmp_path) == fetch(tmp_path) == fetch(tmp_path / "CIFAR-10-C") == 0
    assert contents(tmp_path) == CIFAR and host.requests == [(TAR, 0)]


@pytest.mark.parametrize(
    "name, domains", [("imagenetc", CORRUPTIONS), ("imagenet3dcc", CORRUPTIONS_3D)]
)
def test_imagenet_archives_end_in_one_folder_and_resume_between_archives(
    tmp_path, host, name, domains
):
    for archive, entries in download.BENCHMARKS[name].archives.items():
        images = {f"{entry}/5/n01440764/a.JPEG": b"image" for entry in entries}
        host.files[archive] = pack(images, "w:gz" if archive.endswith(".gz") else "w")
    host.faults = [None, "busy"]
    with pytest.raises(InputError, match="503"):
        fetch(tmp_path, name)
    assert fetch(tmp_path, name) == 0
    assert set(contents(tmp_path)) == {
        f"{FOLDERS[name][0]}/{d}/5/n01440764/a.JPEG" for d in domains
    }
    assert host.requests.count(host.requests[0]) == 1


@pytest.mark.parametrize("then", [None, "no ranges"])
def test_a_broken_download_looks_unfinished_and_resumes(tmp_path, host, then):
    host.faults = ["cut", "busy", then]
    with pytest.raises(InputError, match="again to resume"):
        fetch(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["CIFAR-10-C.partial"]
    assert fetch(tmp_path) == 0
    assert contents(tmp_path) == CIFAR and host.requests[-1][1] == len(host.files[TAR]) // 2


@pytest.mark.parametrize(
    "name, cause", [("cifar10c", "not the record's"), ("imagenet3dcc", "CRC check failed")]
)
def test_a_damaged_archive_is_thrown_away(tmp_path, host, name, cause):
    host.files["near_focus.tar.gz"] = pack({"near_focus/5/a.JPEG": bytes(99999)}, "w:gz")
    host.faults = ["flip"]
    with pytest.raises(InputError, match=cause):
        fetch(tmp_path, name)
    assert not any(contents(tmp_path).values()) and not (tmp_path / FOLDERS[name][0]).exists()


def test_a_web_page_is_taken_for_neither_record_nor_archive(tmp_path, host):
    host.record = host.files["near_focus.tar.gz"] = b"<html>Sign in</html>"
    with pytest.raises(InputError, match="Cannot read the record"):
        fetch(tmp_path)
    with pytest.raises(InputError, match="near_focus.tar.gz is damaged"):
        fetch(tmp_path, "imagenet3dcc")
    assert not any(contents(tmp_path).values())


@pytest.mark.parametrize("extra", [{"../../../out": b"x"}, {"link": "../../..", "link/out": b"x"}])
def test_nothing_is_unpacked_outside_the_folder(tmp_path, host, extra):
    host.files[TAR] = pack({**CIFAR, **extra})
    with pytest.raises(InputError, match="unsafe"):
        fetch(tmp_path / "root")
    assert not any(contents(tmp_path).values())


def test_the_users_files_are_never_replaced(tmp_path):
    (tmp_path / "CIFAR-10-C").mkdir()
    (tmp_path / "CIFAR-10-C" / "fog.npy").write_bytes(b"mine")
    assert fetch(tmp_path) == 0
    assert contents(tmp_path) == {**CIFAR, "CIFAR-10-C/fog.npy": b"mine"}


def test_what_cannot_work_is_refused_before_any_download(tmp_path, host, monkeypatch):
    with pytest.raises(InputError, match="Did you mean 'cifar10c'"):
        fetch(tmp_path, "cifar10-c")
    with pytest.raises(InputError, match="lists no 'CIFAR-100-C.tar'"):
        fetch(tmp_path, "cifar100c")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="another --root"):
        fetch(tmp_path / "file")
    with (
        FileLock(tmp_path / "CIFAR-10-C.partial" / "lock"),
        pytest.raises(InputError, match="Wait"),
    ):
        fetch(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(InputError, match="Free some space"):
        fetch(tmp_path)
    assert not host.requests
