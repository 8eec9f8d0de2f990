"""Changing the network rules of an open sandbox. Every destination is a listener of the test's own."""

import os
import socket
import unittest
import unittest.mock

import fumehood

PATIENCE = 60
# Connects, and then prints whatever comes, up to the end.
CLIENT = """
import socket, sys
try:
    stream = socket.create_connection((sys.argv[1], int(sys.argv[2])))
except OSError:
    sys.exit("refused")
print("connected", flush=True)
while data := stream.recv(99):
    print(data.decode(), flush=True)
"""


class Rules(unittest.TestCase):
    def listen(self):
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(PATIENCE)
        return listener, listener.getsockname()[1]

    def connect(self, box, host, port):
        client = box.spawn(["python3", "-c", CLIENT, host, str(port)])
        return client if client.stdout.readline() == "connected\n" else None

    def test_tightening_closes_what_is_no_longer_allowed_and_nothing_else(self):
        (first, first_port), (second, second_port) = self.listen(), self.listen()
        box = self.enterContext(
            fumehood.Sandbox(allow_net=["127.0.0.1:*", "a.localhost:*"], timeout=PATIENCE)
        )
        closed, kept = (
            self.connect(box, "a.localhost", first_port),
            self.connect(box, "127.0.0.1", second_port),
        )
        closed_end, kept_end = (self.enterContext(listener.accept()[0]) for listener in (first, second))
        closed_end.settimeout(PATIENCE / 2)

        self.assertRaisesRegex(fumehood.Error, "not HOST:PORT", box.set_network, allow_net="nonsense")
        box.set_network(allow_net=["127.0.0.1:*", "a.localhost:*"], deny_net=f"127.0.0.1:{first_port}")
        self.assertEqual((closed_end.recv(1), closed.communicate()[0]), (b"", ""))
        kept_end.send(b"still open")
        self.assertEqual(kept.stdout.readline(), "still open\n")
        refused = box.run(["python3", "-c", CLIENT, "a.localhost", str(first_port)])
        self.assertEqual([denial.rule for denial in refused.denials], [f"--deny-net 127.0.0.1:{first_port}"])
        self.assertNotIn("--allow-net", "".join(refused.hints))

        box.set_network()
        kept.wait()
        fork = self.enterContext(box.fork())
        for sandbox in box, fork, self.enterContext(fork.fork()):
            self.assertIsNone(self.connect(sandbox, "127.0.0.1", second_port))

    def test_a_sandbox_that_began_offline_can_be_let_out(self):
        _, port = self.listen()
        with fumehood.Sandbox(timeout=PATIENCE) as box:
            self.assertIsNone(self.connect(box, "a.localhost", port))
            box.set_network(allow_net=[f"a.localhost:{port}", f"127.0.0.1:{port}"])
            self.assertIsNotNone(self.connect(box, "a.localhost", port))
        with fumehood.Sandbox(net="none") as box:
            self.assertRaisesRegex(fumehood.Error, "--net none", box.set_network, allow_net="a.localhost:1")

    def test_new_rules_replace_those_for_requests_and_a_credential_opens_nothing_any_more(self):
        listener, port = self.listen()
        self.enterContext(unittest.mock.patch.dict(os.environ, TOKEN="the real value"))
        site = f"http://127.0.0.1:{port}"
        box = self.enterContext(fumehood.Sandbox(credential={"TOKEN": f"127.0.0.1:{port}"}, timeout=PATIENCE))

        def begin(path):
            client = box.spawn(["sh", "-c", f'curl -s -H "Key: $TOKEN" {site}{path}'])
            end = self.enterContext(listener.accept()[0])
            end.settimeout(PATIENCE / 2)
            self.assertIn(b"Key: the real value", end.recv(999))
            return client, end

        client, end = begin("/anything")
        box.set_network(allow_http=f"GET {site}/a")
        self.assertEqual((end.recv(1), client.wait()), (b"", 52))
        client, end = begin("/a")
        box.set_network(allow_http=f"GET {site}/a", allow_net="a.invalid:1")
        end.send(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nkept")
        self.assertEqual(client.communicate()[0], "kept")
        denials = box.run(["curl", f"{site}/b"]).denials
        self.assertEqual([(denial.method, denial.url) for denial in denials], [("GET", f"{site}/b")])

        box.set_network()
        for sandbox in box, self.enterContext(box.fork()):
            self.assertIsNone(self.connect(sandbox, "127.0.0.1", port))
        with fumehood.Sandbox() as plain:
            self.assertRaisesRegex(fumehood.Error, "not trust a gateway", plain.set_network, allow_http=site)

    def test_any_host_does_not_include_this_one(self):
        _, port = self.listen()
        with fumehood.Sandbox(allow_net=f"*:{port}", timeout=PATIENCE) as box:
            for host in "127.0.0.1", "localhost", "a.localhost":
                self.assertIsNone(self.connect(box, host, port), host)
