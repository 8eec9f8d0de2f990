"""Commands in the background, and output as it comes."""

import asyncio
import gc
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.request
from unittest import mock

import fumehood

SERVER = ["python3", "-u", "-m", "http.server", "8000"]
FETCH = "import urllib.request as r; print(r.urlopen('http://localhost:8000').read().decode())"
PATIENCE = 60


class Blocking(unittest.TestCase):
    def setUp(self):
        self.box = self.enterContext(fumehood.Sandbox(publish="0:8000", timeout=PATIENCE))

    def test_a_dev_server_from_start_to_stop(self):
        self.box.write("index.html", "first")
        server = self.box.spawn(SERVER)
        self.assertIn("Serving HTTP", server.stdout.readline())
        self.box.write("index.html", "second")
        self.assertEqual(self.box.run(["python3", "-c", FETCH]).stdout, "second\n")
        self.assertIn('"GET / HTTP/1.1" 200', server.stderr.readline())
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.assertEqual(direct.open(f"http://127.0.0.1:{self.box.ports[8000]}").read(), b"second")
        self.assertIsNone(server.poll())
        server.kill()
        self.assertEqual((server.wait(), server.returncode, server.result.signal), (137, 137, 9))

    def test_input_and_signals_reach_it(self):
        script = (
            "trap 'echo usr1' USR1; read a; echo $a $$; until read b; do :; done; echo $b >&2; cat; exit 3"
        )
        process = self.box.spawn(["sh", "-c", script])
        process.stdin.write("é\n")
        self.assertEqual(process.stdout.readline(), f"é {process.pid}\n")
        process.send_signal(signal.SIGUSR1)
        self.assertEqual(process.stdout.readline(), "usr1\n")
        self.assertEqual(process.communicate("two\n" + "x" * 1_000_000), ("x" * 1_000_000, "two\n"))
        self.assertEqual(process.returncode, 3)
        self.assertRaises(ValueError, process.stdin.write, "more")

    def test_a_wait_that_times_out_loses_nothing(self):
        process = self.box.spawn(["sh", "-c", "printf 'half '; read a; echo line; echo rest"])
        self.assertRaises(TimeoutError, process.stdout.readline, timeout=0.2)
        self.assertRaises(subprocess.TimeoutExpired, process.wait, 0.01)
        process.stdin.write("\n")
        self.assertEqual(list(process.stdout), ["half line\n", "rest\n"])
        self.assertRaises(fumehood.TimeoutExpired, self.box.spawn(["yes"]).communicate, timeout=0.05)

    def test_unread_output_holds_the_process_up(self):
        process = self.box.spawn(["sh", "-c", "head -c 3000000 /dev/zero; touch done"], text=False)
        self.assertEqual(process.stdout.read(1), b"\0")
        time.sleep(0.3)
        self.assertEqual(self.box.listdir(), [])
        self.assertEqual((len(process.stdout.read()), process.wait()), (2_999_999, 0))

    def test_one_that_has_ended_can_be_waited_for_before_it_is_read(self):
        process = self.box.spawn(["seq", "20000"])
        self.assertEqual((process.wait(math.inf), process.stop()), (0, 0))
        self.assertEqual(process.stdout.read(None).split()[-1], "20000")

    def test_an_interrupt_in_the_middle_of_a_request_spoils_nothing(self):
        def write_half(descriptor, data):
            write(descriptor, data[: len(data) // 2])
            raise KeyboardInterrupt

        write = os.write
        for request in lambda: self.box.write("file", "lost"), lambda: self.box.spawn(["echo", "lost"]):
            with mock.patch("os.write", write_half):
                self.assertRaises(KeyboardInterrupt, request)
        self.assertEqual((self.box.spawn(["echo", "next"]).stdout.read(), self.box.listdir()), ("next\n", []))

    def test_a_terminal(self):
        shell = self.box.spawn(
            ["sh", "-c", "stty -echo; stty size; read a; stty size >&2; cat"], pty=(30, 100)
        )
        self.assertEqual(shell.stdout.readline(), "30 100\r\n")
        shell.resize(40, 90)
        self.box.run(["true"])
        self.assertEqual(shell.communicate("\nunended"), ("40 90\r\nunended", ""))
        # Python sleeps through a signal that comes just before `time.sleep`, but not before `sigwait`.
        wait = "from signal import *; pthread_sigmask(SIG_BLOCK, [2]); print(); print(sigwait([2]).name)"
        waiter = self.box.spawn(["python3", "-c", wait], pty=True)
        waiter.stdout.readline()
        waiter.stdin.write("\x03")
        self.assertIn("SIGINT", waiter.stdout.read())

    def test_streams_can_be_merged_dropped_or_given(self):
        both = ["sh", "-c", "cat; echo 1; echo 2 >&2; echo 3"]
        self.assertEqual(self.box.spawn(both, stderr=subprocess.STDOUT).communicate(), ("1\n2\n3\n", ""))
        with tempfile.TemporaryFile() as log:
            process = self.box.spawn(both, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.DEVNULL)
            self.assertEqual((process.wait(), os.pread(log.fileno(), 99, 0)), (0, b"1\n3\n"))

    def test_mistakes_are_raised_at_once_and_spoil_nothing(self):
        self.assertRaises(fumehood.NotFound, self.box.spawn, ["no-such-program"])
        self.assertRaisesRegex(fumehood.Error, "not a time", self.box.spawn, ["true"], timeout="soon")
        self.assertRaisesRegex(fumehood.Error, "is empty", self.box.spawn, [])
        self.assertRaisesRegex(fumehood.Error, "NUL", self.box.spawn, ["\0"])
        self.assertRaises(TypeError, self.box.spawn, ["true"], check=True)
        self.assertRaises(OSError, self.box.spawn, ["true"], stdout=9999)
        self.assertEqual(self.box.spawn(["echo", "well"]).stdout.read(), "well\n")

    def test_one_that_is_dropped_runs_on_and_then_leaves_no_descriptor(self):
        before = len(os.listdir("/proc/self/fd"))
        self.box.run(["mkfifo", "go", "done"])
        self.box.spawn(["sh", "-c", "read a < go; echo a log && echo lived > done"])
        gc.collect()
        self.assertEqual(self.box.run(["sh", "-c", "echo > go; cat done"]).stdout, "lived\n")
        deadline = time.monotonic() + PATIENCE
        while len(os.listdir("/proc/self/fd")) > before:
            self.assertLess(time.monotonic(), deadline)

    def test_denials_belong_to_the_command_that_met_them(self):
        other = self.box.spawn(["sh", "-c", "mkdir /usr/mine; echo; read a"])
        other.stdout.readline()
        self.assertEqual(self.box.run(["true"]).denied, 0)
        other.communicate()
        self.assertEqual((other.result.denied, other.result.denials[0].path), (1, "/usr/mine"))

    def test_run_calls_back_while_the_command_runs(self):
        self.box.run(["mkfifo", "go"])
        heard = []

        def hear(text):
            heard.append(text)
            self.box.run(["sh", "-c", "echo > go"])

        script = "printf €; read a < go; cat >&2"
        result = self.box.run(["sh", "-c", script], on_stdout=hear, input="in", check=True)
        self.assertEqual((heard, result.stdout, result.stderr), (["€"], "€", "in"))
        with self.assertRaises(ZeroDivisionError):
            self.box.run(["flock", "lock", "yes"], on_stdout=lambda _: 1 / 0)
        self.box.run(["flock", "lock", "true"], check=True)
        self.assertEqual(fumehood.run(["echo"], text=False, on_stdout=heard.append).stdout, heard[-1])


class Lifetimes(unittest.TestCase):
    def test_the_timeout_applies_unless_it_is_lifted(self):
        with fumehood.Sandbox(timeout=0.2, stop_timeout=0.1) as box:
            endless = box.spawn(["sh", "-c", "trap '' TERM; echo; sleep 600"], timeout=math.inf)
            self.assertEqual(box.spawn(["sleep", "600"]).wait(), 124)
            with endless:
                endless.stdout.readline()
            self.assertIn("after SIGTERM", endless.result.message)

    def test_the_command_that_takes_the_memory_dies_and_no_bystander(self):
        hold = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); print(flush=True); time.sleep(600)"
        many = ["sh", "-c", 'for n in $(seq 40); do python3 -c "$0" 10 & sleep 0.1; done; wait', hold]
        unseen = (
            "import os, time\nf = os.memfd_create('a')\nwhile os.write(f, bytes(1 << 20)): time.sleep(.005)"
        )
        with fumehood.Sandbox(memory="200M", timeout=PATIENCE) as box:
            bystanders = [box.spawn(["python3", "-c", hold, "15"]) for _ in range(3)]
            for bystander in bystanders:
                bystander.stdout.readline()
            for culprit in many, ["python3", "-c", unseen]:
                self.assertEqual(box.run(culprit).outcome, "memory")
                self.assertEqual([it.poll() for it in bystanders], [None] * 3)

    def test_closing_the_sandbox_ends_every_wait(self):
        with fumehood.Sandbox() as box:
            process = box.spawn(["sleep", "600"])
        self.assertEqual(process.stdout.read(), "")
        self.assertRaises(fumehood.SandboxClosed, process.wait)
        self.assertRaises(BrokenPipeError, process.stdin.write, "late")

    def test_killing_the_owner_leaves_nothing(self):
        owner = """if True:
            import fumehood, sys
            box = fumehood.Sandbox(name="owned", rw={sys.argv[1]: "/work"})
            box.spawn(["flock", "-s", "lock", "sh", "-c", "echo; sleep 600"]).stdout.readline()
            box.interpreter().run("import fcntl; fcntl.flock(held := open('lock'), fcntl.LOCK_SH)")
            print(flush=True)
            sys.stdin.read()"""
        with tempfile.TemporaryDirectory() as directory:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            env = {**os.environ, "XDG_RUNTIME_DIR": directory}
            with subprocess.Popen([sys.executable, "-c", owner, directory], env=env, **pipes) as process:
                process.stdout.readline()
                lock = ["flock", "-w", "0", f"{directory}/lock", "true"]
                self.assertEqual(subprocess.call(lock), 1)
                process.kill()
            lock[2] = str(PATIENCE)
            self.assertEqual(subprocess.call(lock), 0)
            deadline = time.monotonic() + PATIENCE
            while os.listdir(f"{directory}/fumehood-control-{os.geteuid()}"):
                self.assertLess(time.monotonic(), deadline)


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def test_a_dev_server_from_start_to_stop(self):
        async with fumehood.AsyncSandbox(timeout=PATIENCE) as box, await box.spawn(SERVER) as server:
            await server.stdout.readline()
            logged = asyncio.create_task(server.stderr.readline())
            await box.write("index.html", "page")
            self.assertEqual((await box.run(["python3", "-c", FETCH])).stdout, "page\n")
            self.assertIn("GET /", await logged)
        self.assertEqual(server.returncode, 128 + signal.SIGTERM)

    async def test_much_input_is_sent_while_the_output_is_read(self):
        async with fumehood.AsyncSandbox(timeout=PATIENCE) as box:
            process = await box.spawn(["cat"])
            process.stdin.write("a line of some length\n" * 50_000)
            process.stdin.close()
            self.assertEqual(len([line async for line in process.stdout]), 50_000)
            await process.stdin.drain()
            self.assertEqual(await process.wait(), 0)

    async def test_no_reader_is_left_waiting(self):
        async with fumehood.AsyncSandbox() as box, asyncio.timeout(PATIENCE):
            process = await box.spawn(["sleep", "600"])
            streams = process.stdout, process.stdout, process.stderr
            reads = [asyncio.create_task(stream.readline()) for stream in streams]
            await asyncio.sleep(0)
            process.stderr.close()
            await process.stop()
            self.assertEqual(await asyncio.gather(*reads), [""] * 3)

    async def test_a_cancelled_wait_leaves_the_process_running(self):
        async with fumehood.AsyncSandbox(timeout=PATIENCE) as box:
            process, heard = await box.spawn(["cat"]), asyncio.Queue()
            for wait in process.wait(), process.stdout.read():
                with self.assertRaises(TimeoutError):
                    await asyncio.wait_for(wait, 0.05)
            self.assertEqual(await process.communicate("alive"), ("alive", ""))
            await box.run(["echo", "live"], on_stdout=heard.put)
            self.assertEqual(heard.get_nowait(), "live\n")
