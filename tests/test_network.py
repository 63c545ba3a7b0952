"""Networks as they are: conda's settings, logins, dropped connections, and none at all."""

import base64
import random
import shutil
import signal
import ssl
import statistics
import time
import types
from pathlib import Path
from urllib.parse import quote_plus

import pytest

from cudaenv.conda import fetch, pacing
from tests.support.packages import archive, channel, put, record
from tests.support.server import Server

ADD = ("add", "11.8", "-p", "env", "--profile", "runtime")
BIG = "libcublas-11"
LOGIN = "Basic " + base64.b64encode(b"me:s3cret").decode()


def condarc(user, text):
    put(Path(user.env["HOME"], ".condarc"), text)


def big_requests(server):
    return [headers.get("Range") for path, headers in server.requests if BIG in path]


def assert_no_secret(user, *results):
    assert "s3cret" not in "".join(result.stdout + result.stderr for result in results)
    for folder in (user.folder, Path(user.env["XDG_STATE_HOME"]), Path(user.env["CUDAENV_CACHE_DIR"])):
        assert not [
            path
            for path in folder.rglob("*")
            if path.is_file() and "engine" not in path.parts and b"s3cret" in path.read_bytes()
        ]


def test_the_alias_comes_from_condarc_and_the_variable_beats_it(user, server):
    condarc(user, f"\ufeffchannel_alias: {server.url}/\r\n")
    user(*ADD, env={"CONDA_CHANNEL_ALIAS": None})
    condarc(user, f"channel_alias: {server.url}/wrong\n")
    user("add", "12.4", "-p", "env")
    assert not any("wrong" in path for path, _ in server.requests)


def test_custom_channels_move_one_channel(user, server):
    condarc(user, "custom_channels:\n  nvidia: ${MIRROR}\n")
    user(*ADD, env={"CONDA_CHANNEL_ALIAS": f"{server.url}/nothing", "MIRROR": server.url})
    assert all(path.startswith("/nvidia/") for path, _ in server.requests)


@pytest.mark.parametrize("text", ["denylist_channels: [nvidia]", "allowlist_channels: [conda-forge]"])
def test_a_forbidden_channel_is_never_contacted(user, server, text):
    condarc(user, text)
    assert user.error(*ADD)["code"] == "channel-denied" and server.requests == []
    user(*ADD, "--channel", "conda-forge")


def test_a_broken_condarc_is_named_without_being_quoted(user):
    condarc(user, "proxy_servers:\n  http: [http://me:s3cret@proxy\n x")
    result = user(*ADD, code=1)
    assert ".condarc" in result.stderr and "s3cret" not in result.stderr


@pytest.mark.parametrize("by", ["condarc", "variable"])
def test_a_proxy_carries_everything(user, server, channels, by):
    with Server(channels) as proxy:
        address = proxy.url.replace("//", "//me:s3cret@")
        if by == "condarc":
            condarc(user, f"proxy_servers:\n  http: {address}\n")
        result = user(
            *ADD, "-v", env={"http_proxy": address if by == "variable" else None, "no_proxy": None, "NO_PROXY": None}
        )
    assert server.requests == [] and {headers["Proxy-Authorization"] for _, headers in proxy.requests} == {LOGIN}
    assert_no_secret(user, result)


@pytest.mark.parametrize("by", ["url", "netrc"])
def test_a_login_reaches_its_server_and_no_other(user, server, channels, by):
    with Server(channels) as storage:
        elsewhere = storage.url.replace("127.0.0.1", "localhost")
        server.faults["/"] = lambda handler: handler.headers["Authorization"] != LOGIN and handler.answer(401)
        server.faults[".bz2"] = lambda handler: handler.answer(302, headers={"Location": elsewhere + handler.path})
        assert user.error(*ADD)["code"] == "refused"
        if by == "url":
            user.env["CONDA_CHANNEL_ALIAS"] = server.url.replace("//", "//me:s3cret@")
        else:
            put(Path(user.env["HOME"], ".netrc"), "machine 127.0.0.1 login me password s3cret\n")
        storage.faults[BIG] = lambda handler: handler.answer(500)
        failed = user(*ADD, "-v", code=1)
        storage.faults.clear()
        results = failed, user(*ADD, "-v"), user("lock", "-p", "env")
    assert storage.downloads() and not any("Authorization" in headers for _, headers in storage.requests)
    assert_no_secret(user, *results)


@pytest.mark.parametrize("by", ["alias", "channel", "file"])
def test_a_conda_token_is_sent_and_never_stored(user, server, by):
    server.faults["/t/s3cret/"] = lambda handler: handler.serve(handler.path.removeprefix("/t/s3cret"))
    server.faults["/"] = lambda handler: handler.answer(401)
    words = ["--channel", f"{server.url}/t/s3cret/nvidia/label/cuda-11.8.0"] * (by == "channel")
    if by == "alias":
        user.env["CONDA_CHANNEL_ALIAS"] += "/t/s3cret"
    if by == "file":
        put(Path(user.env["HOME"], ".config/binstar", f"{quote_plus(server.url)}.token"), "s3cret")
    assert_no_secret(user, user(*ADD, *words, "-v"), user("lock", "-p", "env"), user("list", "-p", "env", "--json"))


@pytest.mark.parametrize("by", ["ssl_verify", "off", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_private_certificate_needs_trust(user, channels, tmp_path, by):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    subject = ["-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1"]
    user.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *subject)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Server(channels, context) as mirror:
        user.env.update(
            CONDA_CHANNEL_ALIAS=mirror.url, REQUESTS_CA_BUNDLE=None, CURL_CA_BUNDLE=None, SSL_CERT_FILE=None
        )
        assert user.error(*ADD)["code"] == "tls"
        if by.isupper():
            user.env[by] = certificate
        else:
            condarc(user, f"ssl_verify: {certificate if by == 'ssl_verify' else 'false'}\n")
        user(*ADD)


def test_libmambas_own_download_obeys_the_settings(plain, server):
    put(plain.folder / "rc", f"channel_alias: {server.url}\ndenylist_channels: [conda-forge]\n")
    assert plain.error(*ADD, env={"CONDARC": "rc", "CONDA_CHANNEL_ALIAS": None})["code"] == "channel-denied"
    assert plain.error(*ADD, env={"CONDA_CHANNEL_ALIAS": server.url})["code"] == "engine"
    assert "/conda-forge/linux-64/repodata.json" in [path for path, _ in server.requests]


def test_dropped_connections_resume(user, server):
    server.faults[BIG] = lambda handler: handler.serve(handler.path, limit=500_000)
    user(*ADD)
    assert big_requests(server) == [None, *(f"bytes={500_000 * step}-" for step in range(1, 7))]


def test_a_download_resumes_in_the_next_run(user, server):
    server.faults[BIG] = lambda handler: (
        handler.answer(503) if handler.headers["Range"] else handler.serve(handler.path, limit=2_000_000)
    )
    assert user.error(*ADD)["code"] == "network"
    server.faults.clear()
    server.requests.clear()
    user(*ADD)
    assert big_requests(server) == ["bytes=2000000-"]


def test_a_server_that_cannot_resume_starts_again(user, server):
    def whole_or_half(handler):
        del handler.headers["Range"]
        handler.serve(handler.path, limit=2_000_000 if len(big_requests(server)) == 1 else None)

    server.faults[BIG] = whole_or_half
    user(*ADD)
    assert len(big_requests(server)) == 2


def test_retry_after_is_obeyed(user, server):
    times = []

    def busy_once(handler):
        times.append(time.monotonic())
        return len(times) == 1 and handler.answer(429, headers={"Retry-After": 1})

    server.faults[BIG] = busy_once
    user(*ADD)
    assert times[1] - times[0] >= 1


def test_a_stalled_transfer_times_out_and_resumes(user, server):
    def stall_once(handler):
        if len(big_requests(server)) > 1:
            return False
        handler.serve(handler.path, limit=1_500_000)
        return time.sleep(30)

    server.faults[BIG] = stall_once
    user(*ADD, env={"CONDA_REMOTE_READ_TIMEOUT_SECS": "1"})
    assert big_requests(server)[1]


def test_a_stale_index_is_revalidated(user, server):
    user(*ADD)
    server.requests.clear()
    user("add", "11.8", "-p", "other", "--profile", "runtime", env={"CONDA_LOCAL_REPODATA_TTL": "0"})
    assert any("If-None-Match" in headers for _, headers in server.requests) and server.downloads() == []


@pytest.mark.parametrize("by", ["flag", "condarc"])
def test_offline_makes_no_request_and_names_what_is_lacking(user, server, by):
    user(*ADD)
    server.requests.clear()
    condarc(user, f"local_repodata_ttl: 0\noffline: {by == 'condarc'}\n")
    flag = ["--offline"] * (by == "flag")
    user("add", "11.8", "-p", "other", "--profile", "runtime", *flag)
    assert "cuda-12.4" in user.error("add", "12.4", "-p", "other", *flag)["message"]
    shutil.rmtree(next(Path(user.env["CUDAENV_CACHE_DIR"]).glob("packages/libcufft-*")))
    assert "libcufft" in user.error("add", "11.8", "-p", "third", "--profile", "runtime", *flag)["cause"]
    assert server.requests == []


def test_the_cluster_path(user, server):
    user("add", "12.4", "-p", "env", "--gpu", "8.0", "--driver", "535")
    user("lock", "-p", "env")
    server.requests.clear()
    user("sync", "--offline", "--locked", "-p", "scratch/env")
    assert "release 12.4" in user("run", "-p", "scratch/env", "--", "nvcc").stdout and server.requests == []


@pytest.mark.parametrize(("limit", "widest"), [("link", 2), ("connection", 4)])
def test_more_connections_are_kept_only_where_they_help(monkeypatch, limit, widest):
    clock = [0.0]
    monkeypatch.setattr(pacing, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))
    pacer, widths = pacing.Pacer(int), []
    with pacer.turn(0) as advance:
        for _ in range(30):
            clock[0] += 1
            advance(50_000_000 * (pacer.width if limit == "connection" else 1))
            widths.append(pacer.width)
    assert max(widths) == widest and statistics.mode(widths) == (4 if limit == "connection" else 1)


@pytest.fixture(scope="module")
def large_archive():
    """Large enough to be unpacked while it arrives."""
    entry, ballast = record("cuda-libraries", "14.0.0"), random.Random(0).randbytes(fetch.LARGE + 1_000_000)
    return entry, archive(entry, {"share/ballast": ballast}), ballast


@pytest.mark.parametrize("trouble", ["none", "drop", "restart", "tampered", "corrupt", "gone", "ctrl-c"])
def test_unpacking_while_downloading_publishes_only_verified_bytes(user, editable, large_archive, trouble):
    entry, content, ballast = large_archive
    channel(editable.root / "nvidia/label/cuda-14.0.0", [(entry, content)], sha256=False)
    other = archive(entry, {"share/ballast": ballast[::-1]}) if trouble in ("restart", "tampered") else content
    if trouble == "corrupt":
        other = content[:9_000_000] + b"damage" + content[9_000_006:]
    if trouble == "ctrl-c":
        editable.faults[".bz2"] = lambda handler: handler.serve(handler.path, 15_000_000) or time.sleep(50)
        child = user.start("add", "14.0", "-p", "env", "--profile", "runtime")
        while not list(Path(user.env["CUDAENV_CACHE_DIR"]).glob("partial/*/unpacked/share/ballast")):
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=20)[1].endswith("to go on\n") and child.returncode == 130
        return

    def misbehave(handler):
        time.sleep(0.3)
        first = len(editable.downloads()) == 1
        if trouble == "gone" and not first:
            return handler.answer(500)
        if trouble == "restart":
            del handler.headers["Range"]
        limit = 15_000_000 if first and trouble in ("drop", "restart", "gone") else None
        return handler.serve(handler.path, limit, lambda body: other if first else body)

    editable.faults[".bz2"] = misbehave
    outcome = user.json("add", "14.0", "-p", "env", "--profile", "runtime", code=None)
    if trouble in ("tampered", "corrupt", "gone"):
        assert outcome["error"]["code"] == ("network" if trouble == "gone" else "bad-hash")
        assert not list(Path(user.env["CUDAENV_CACHE_DIR"]).glob("*/cuda-libraries*/**/share"))
    else:
        assert (user.folder / "env/opt/cudaenv/toolkits/14.0/share/ballast").read_bytes() == ballast
