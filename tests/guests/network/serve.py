"""Serves the current directory over HTTP and HTTPS on loopback, and prints a line for each connection."""

import http.server
import ssl
import sys
import threading


class Server(http.server.ThreadingHTTPServer):
    def verify_request(self, *_):
        print("visited", flush=True)
        return True


plain, secure = (Server(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate.pem", "key.pem")
secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
for server in plain, secure:
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(plain.server_port, secure.server_port, "ready", flush=True)
sys.stdin.read()
