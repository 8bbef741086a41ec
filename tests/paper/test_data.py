import gzip
import hashlib
import io
import lzma
import shutil
import ssl
import subprocess
import tarfile
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import ncompress
import numpy as np
import pytest
from sklearn.datasets import load_digits

from robusta_cli.errors import DataError
from robusta_cli.paper import data as catalog
from robusta_cli.paper.data import files, load_dataset
from robusta_cli.paper.data.files import DataFile, Download, fetch
from robusta_cli.tables.splits import duplicate_groups, stratified_split

CONTENT = b"1,2,3\n" * 50000


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_spambase_is_whole_scaled_and_split_without_leaks():
    data = load_dataset("spambase")
    assert (len(data.train_y) + len(data.test_y), data.train_y.sum() + data.test_y.sum()) == (
        4601,
        1813,
    )
    assert data.train_x.shape[1] == 54 and len(data.test_y) == pytest.approx(920, abs=10)
    assert (data.train_x.min(0) == 0).all() and (data.train_x.max(0) == 1).all()
    unclipped = data.test_x[data.test_x.max(1) < 1]
    assert not {row.tobytes() for row in data.train_x} & {row.tobytes() for row in unclipped}


def test_digits_are_scikit_learns():
    data = load_dataset("digits")
    assert 16 * (data.train_x.sum() + data.test_x.sum()) == load_digits().data.sum()


def test_the_publishers_layouts():
    row = b", ".join([b"-0.5"] * 617) + b", 26.\n"
    data = catalog.parse_isolet(2 * row, 3 * row)
    assert data.test_x.shape == (3, 617) and data.train_x.min() == -0.5 and data.train_y[0] == 25
    images, labels = bytes(16) + bytes([255] + [0] * 783), bytes(8) + bytes([7])
    data = catalog.parse_mnist(images, labels, images, labels)
    assert data.train_x.sum() == data.train_x[0, 0] == 1 and data.test_y.tolist() == [7]
    data = catalog.parse_cifar10(*[bytes([4] + [10] * 1024 + [20] * 1024 + [30] * 1024)] * 6)
    assert data.train_y.tolist() == [4] * 5 and data.test_x[0, :, 5, 9].tolist() == [10, 20, 30]


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_stratified_and_keep_duplicates_together(seed):
    x = np.random.default_rng(seed).integers(40, size=(2000, 2)) * 1.0
    y, groups = (x.sum(1) % 3).astype(int), duplicate_groups(x)
    parts = stratified_split(y, (0.7, 0.2, 0.1), seed, groups)
    assert sorted(np.concatenate(parts)) == list(range(2000))
    assert sum(len(set(groups[part])) for part in parts) == len(np.unique(x, axis=0))
    assert np.bincount(y[parts[1]]) / np.bincount(y) == pytest.approx([0.2] * 3, abs=0.01)


@pytest.mark.parametrize(
    ("end", "pack"),
    [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress), (".Z", ncompress.compress)],
)
def test_any_packing_is_read_and_any_damage_named(end, pack):
    path = Path("data/toy") / f"a.csv{end}"
    path.parent.mkdir(parents=True)
    file = DataFile("toy", "a.csv", sha256(CONTENT))
    path.write_bytes(pack(CONTENT))
    assert file.content(*fetch((file,))) == CONTENT
    path.write_bytes(pack(CONTENT)[:-20])
    with pytest.raises(DataError, match=f"a.csv{end} is damaged"):
        file.content(*fetch((file,)))


def test_a_changed_data_file_gets_no_cached_answer(robusta, monkeypatch, tmp_path):
    (file,) = catalog.SPAMBASE_FILES
    copy = tmp_path / file.packaged.name
    copy.write_bytes(file.packaged.read_bytes())
    source = catalog.Source((replace(file, packaged=copy),), catalog.parse_spambase)
    monkeypatch.setitem(catalog.SOURCES, "spambase", source)
    robusta("train method=all")
    copy.write_bytes(gzip.compress(gzip.decompress(copy.read_bytes()).replace(b"0.64", b"0.65")))
    assert "is damaged" in robusta.error("train method=all")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def serving(tls=None):
    """Serves `pages` on loopback. A page's folder says how it goes wrong."""
    pages = {"a.csv.gz": gzip.compress(CONTENT, 0), "asked": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, fault, name = self.path.split("/")
            pages["asked"].append(fault)
            if fault == "flaky":
                fault = {1: "busy", 2: "short"}.get(len(pages["asked"]), "good")
            if fault == "silent":
                return time.sleep(0.5)
            body = pages[name][::-1] if fault == "corrupt" else pages[name]
            self.send_response({"forbidden": 403, "busy": 503}.get(fault, 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            cut = {"short": len(body) // 2, "forbidden": 0, "busy": 0}
            self.wfile.write(body[: cut.get(fault)])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        if tls:
            httpd.socket = tls.wrap_socket(httpd.socket, server_side=True)
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{httpd.server_port}", pages
        httpd.shutdown()


@pytest.fixture
def server():
    with serving() as found:
        yield found


def hosted(*urls):
    return DataFile(
        "toy", "a.csv", sha256(CONTENT), Download(tuple(f"{u}/a.csv.gz" for u in urls), 1)
    )


@pytest.mark.parametrize(
    ("fault", "reason"), [("short", "cut short"), ("corrupt", "checksum"), ("forbidden", "403")]
)
def test_a_bad_download_leaves_nothing_and_the_next_mirror_is_tried(server, fault, reason):
    url, _ = server
    with pytest.raises(DataError, match=reason) as error:
        fetch((hosted(f"{url}/{fault}"),))
    assert f"{url}/{fault}/a.csv.gz" in str(error.value) and "data/toy" in str(error.value)
    assert not list(Path("data/toy").iterdir())
    file = hosted(f"{url}/{fault}", f"{url}/good")
    assert file.content(*fetch((file,))) == CONTENT


def test_a_fault_is_tried_again(server, monkeypatch):
    url, pages = server
    file = hosted(f"{url}/flaky")
    (path,) = fetch((file,))
    assert file.content(path) == CONTENT and pages["asked"] == ["flaky"] * 3
    path.unlink()
    monkeypatch.setattr(files, "SILENCE_SECONDS", 0.1)
    with pytest.raises(DataError, match="403; no connection"):
        fetch((hosted(f"{url}/forbidden", f"{url}/silent"),))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_untrusted_certificate_is_a_tls_error_and_the_remedy_works(monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=toy -keyout key.pem -out toy.pem"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("toy.pem", "key.pem")
    with serving(tls) as (url, _):
        file = hosted(f"{url}/good")
        with pytest.raises(DataError, match=r"TLS error.*self.signed.*REQUESTS_CA_BUNDLE"):
            fetch((file,))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "toy.pem")
        assert file.content(*fetch((file,))) == CONTENT


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("name", ["toy.zip", "toy.tar.gz"])
def test_only_the_wanted_members_leave_an_archive(server, name, by_hand):
    url, pages = server
    stream = io.BytesIO()
    members = {"inner/a.csv": CONTENT, "other": b"no"}
    if name.endswith("zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            for member, content in members.items():
                archive.writestr(member, content)
    else:
        with tarfile.open(fileobj=stream, mode="w:gz") as archive:
            for member, content in members.items():
                info = tarfile.TarInfo(member)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    pages[name] = stream.getvalue()
    if by_hand:
        Path("data").mkdir()
        Path("data", name).write_bytes(pages[name])
    fetch(
        (
            DataFile(
                "toy",
                "a.csv",
                sha256(CONTENT),
                Download((f"{url}/good/{name}",), 1, sha256(pages[name])),
            ),
        )
    )
    assert list(Path("data/toy").iterdir()) == [Path("data/toy/a.csv")]
    assert bool(pages["asked"]) != by_hand and Path("data", name).exists() == by_hand


@pytest.mark.slow
def test_without_a_connection_the_files_and_the_folder_are_named(robusta, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as closed:
        archive = replace(
            catalog.ISOLET_ARCHIVE, mirrors=(f"http://127.0.0.1:{closed.server_port}/isolet.zip",)
        )
    offline = tuple(replace(file, download=archive) for file in catalog.ISOLET_FILES)
    monkeypatch.setitem(catalog.SOURCES, "isolet", catalog.Source(offline, catalog.parse_isolet))
    error = robusta.error("train dataset=isolet")
    assert all(
        text in error
        for text in ("isolet5.data", "no connection", archive.mirrors[0], "data/isolet")
    )
    states = robusta.json("data fetch=false")
    assert (states["spambase"]["state"], states["isolet"]["state"]) == ("ready", "missing (10 MB)")
    robusta("tables datasets=isolet jobs=1", code=1)
    assert "failed: Could not fetch" in Path("results/tables/table01.md").read_text()
