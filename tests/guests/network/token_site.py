"""A site on loopback that wants the token in $TOKEN. It prints a line for each request.

It serves the current directory, over HTTP and HTTPS, and has a few paths that misbehave.
"""

import base64
import gzip
import http.server
import os
import ssl
import sys
import threading

TOKEN = os.environ["TOKEN"]
LOGINS = [f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()]
BLOCK = bytes(1 << 20)
go_on = threading.Semaphore(0)


class Site(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.login = self.headers.get("Authorization", "")
        sys.stdout.write(f"{self.command} {self.path} {'real' if self.login in LOGINS else self.login}\n")
        sys.stdout.flush()
        name, _, query = self.path[1:].partition("?")
        if special := getattr(self, f"serve_{name}", None):
            special(query)
        elif self.login in LOGINS:
            super().do_GET()
        else:
            self.begin(401, {"WWW-Authenticate": 'Basic realm="site"', "Content-Length": 0})

    do_POST = do_PUT = do_GET

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def answer(self, body, **headers):
        self.begin(200, {"Content-Length": len(body), **headers})
        self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def serve_echo(self, _):
        self.begin(200, {"Echo": self.login, "Transfer-Encoding": "chunked"})
        for byte in self.login.encode():
            self.chunk(bytes([byte]))
        self.chunk(b"")

    def serve_gzip(self, _):
        self.answer(gzip.compress(self.login.encode()), **{"Content-Encoding": "gzip"})

    def serve_redirect(self, location):
        self.begin(307, {"Location": location, "Content-Length": 0})

    def serve_events(self, _):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        self.chunk(b"data: first\n\n")
        go_on.acquire()
        self.chunk(b"data: second\n\n")
        self.chunk(b"")

    def serve_release(self, _):
        go_on.release()
        self.answer(b"")

    def serve_download(self, mebibytes):
        self.begin(200, {"Content-Length": int(mebibytes) << 20})
        for _ in range(int(mebibytes)):
            self.wfile.write(BLOCK)

    def serve_upload(self, _):
        total = 0
        while size := int(self.rfile.readline(), 16):
            total += len(self.rfile.read(size + 2)) - 2
        self.rfile.readline()
        self.answer(b"%d\n" % total)

    def serve_unframed(self, _):
        self.begin(200, {"Connection": "close"})
        self.wfile.write(b"until the end\n")

    def serve_socket(self, _):
        self.begin(101, {"Upgrade": "websocket", "Connection": "Upgrade"})
        self.wfile.write(bytes([0x81, len(self.login)]) + self.login.encode())
        self.wfile.write(b"\x81\x7e\x01\x00" + self.rfile.read(4) * 64)
        self.close_connection = True


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass


plain, secure = (Server(("127.0.0.1", 0), Site) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate.pem", "key.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
for server in plain, secure:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, "ready", flush=True)
sys.stdin.read()
