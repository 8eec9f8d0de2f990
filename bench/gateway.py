#!/usr/bin/env python3
"""Measures HTTPS through the gateway, with a credential, against the same client and server natively.

The server is nginx on 127.0.0.1 and the client curl. The ways take turns.
"""

import argparse
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DOWNLOAD = 1 << 30
REQUESTS = 5000
CONNECTIONS = 300
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl; root .;
        ssl_protocols TLSv1.3; ssl_certificate site.pem; ssl_certificate_key key.pem;
    }}
}}
"""
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=site "
    "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out site.pem"
)


@contextmanager
def site(directory: Path) -> Iterator[int]:
    subprocess.run(CERTIFICATE.split(), cwd=directory, check=True, capture_output=True)
    (directory / "small").write_bytes(b"x" * 1000)
    with open(directory / "large", "wb") as large:
        large.writelines(os.urandom(1 << 20) for _ in range(DOWNLOAD >> 20))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    (directory / "nginx.conf").write_text(NGINX.format(port=port))
    with subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-p", directory, "-c", "nginx.conf"]) as server:
        try:
            time.sleep(0.5)
            yield port
        finally:
            server.terminate()


def seconds(prefix: list[str], authority: str, arguments: str) -> float:
    """The median time of curl's transfers. It trusts one authority, since loading all takes long."""
    script = f'curl -fsS --cacert {authority} --capath /none -H "Authorization: Bearer $TOKEN" '
    script += f"-w '%{{stderr}}%{{time_total}}\\n' {arguments} >/dev/null"
    done = subprocess.run([*prefix, "sh", "-c", script], check=True, stderr=subprocess.PIPE)
    return statistics.median(map(float, done.stderr.split()))


def start(command: list[str]) -> float:
    begun = time.perf_counter()
    subprocess.run([*command, "true"], check=True)
    return time.perf_counter() - begun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fumehood", default="fumehood")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    os.environ["TOKEN"] = "a made-up token of forty characters or so"
    with tempfile.TemporaryDirectory() as directory, site(Path(directory)) as port:
        own, url = f"{directory}/site.pem", f"https://127.0.0.1:{port}"
        run = [args.fumehood, "run"]
        relay = [*run, f"--ro={own}", f"--allow-net=127.0.0.1:{port}", "--"]
        gateway = [
            *run,
            f"--net-ca={own}",
            f"--allow-http=GET {url}",
            f"--credential=TOKEN=127.0.0.1:{port}",
            "--",
        ]
        ways = [([], own), (relay, own), (gateway, "/etc/fumehood-ca.pem")]
        print(f"{'median':36}{'native':>10}{'relay':>10}{'gateway':>10}")
        for label, arguments in [
            ("a request, kept alive, ms", f"'{url}/small?[1-{REQUESTS}]'"),
            (
                "a request on a new connection, ms",
                f"--no-sessionid -H 'Connection: close' '{url}/small?[1-{CONNECTIONS}]'",
            ),
            ("a download, MiB a second", f"{url}/large"),
        ]:
            rounds = [[seconds(*way, arguments) for way in ways] for _ in range(args.rounds)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            cells = (
                f"{(DOWNLOAD >> 20) / it:10.0f}" if "MiB" in label else f"{it * 1000:10.3f}" for it in medians
            )
            print(f"{label:36}{''.join(cells)}", flush=True)
        starts = zip(
            *([start(way) for way in ([*run, "--"], relay, gateway)] for _ in range(200)), strict=True
        )
        plain, relayed, judged = (statistics.median(times) * 1000 for times in starts)
        print(
            f"a start, ms: {plain:.1f} with no rule, {relayed:.1f} with a relay, {judged:.1f} with a gateway"
        )


if __name__ == "__main__":
    main()
