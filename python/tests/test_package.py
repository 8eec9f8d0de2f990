"""The package against a real sandbox. `cargo test` runs this, with FUMEHOOD_BINARY set."""

import asyncio
import os
import pickle
import re
import select
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

import fumehood

ROOT = Path(__file__).parents[2]


class OneCommand(unittest.TestCase):
    def test_streams_status_and_usage(self):
        result = fumehood.run(["sh", "-c", "cat; echo $A >&2; exit 3"], input="é", env={"A": "1"})
        self.assertEqual((result.stdout, result.stderr), ("é", "1\n"))
        self.assertEqual((result.outcome, result.returncode, result.exit_code), ("exited", 3, 3))
        self.assertGreater(result.usage.peak_memory_bytes, 0)

    def test_bytes_survive(self):
        data = bytes(range(256)) * 4096
        self.assertEqual(fumehood.run(["cat"], input=data, text=False).stdout, data)
        self.assertEqual(fumehood.run(["printf", os.fsdecode(b"a\xff")]).stdout, "a\ufffd")

    def test_limits_are_outcomes(self):
        result = fumehood.run(["sleep", "60"], timeout=timedelta(milliseconds=100))
        self.assertEqual((result.outcome, result.returncode), ("timeout", 124))
        result = fumehood.run(["yes"], max_output=4)
        self.assertEqual((result.outcome, result.stdout), ("output", "y\ny\n"))

    def test_a_failure_names_the_option_that_would_help(self):
        path = ROOT / "README.md"
        with self.assertRaises(fumehood.CommandFailed) as failed:
            fumehood.run(["cat", path], check=True)
        hint = f"{path} is not in the sandbox; --ro {path} would show it"
        self.assertEqual(failed.exception.result.hints, (hint,))
        self.assertEqual(failed.exception.__notes__, [f"hint: {hint}"])
        self.assertNotIn("--ro", str(failed.exception))
        self.assertEqual(fumehood.run(["cat", path], ro=path).hints, ())

    def test_errors_name_their_cause(self):
        for error, message, args, options in [
            (fumehood.NotFound, "nonesuch: command not found", ["nonesuch"], {}),
            (fumehood.CommandNotExecutable, "Permission denied", ["/etc/passwd"], {}),
            (
                fumehood.CommandFailed,
                "status 1: 'oops'",
                ["sh", "-c", "echo oops >&2; false"],
                {"check": True},
            ),
            (fumehood.Error, "/no/such/mount", ["true"], {"ro": Path("/no/such/mount")}),
            (fumehood.Error, "lots", ["true"], {"memory": "lots"}),
            (fumehood.Error, "empty", [], {}),
            (TypeError, "did you mean 'memory'", ["true"], {"memroy": 1}),
            (TypeError, "must be a list", "echo hi", {}),
            (TypeError, r"env\['A'\] takes text.* not None", ["true"], {"env": {"A": None}}),
            (TypeError, r"ro\['/usr'\] takes", ["true"], {"ro": {"/usr": None}}),
            (TypeError, "hide takes", ["true"], {"hide": ["a", None]}),
            (TypeError, "hide takes", ["true"], {"hide": [["a"]]}),
            (fumehood.Error, "name of a variable", ["true"], {"env": {"A=B": "C"}}),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, message) as caught:
                fumehood.run(args, **options)
            self.assertEqual(str(pickle.loads(pickle.dumps(caught.exception))), str(caught.exception))

    def test_nothing_is_lost_in_silence(self):
        with tempfile.TemporaryDirectory() as directory:
            with self.assertWarnsRegex(RuntimeWarning, "link"):
                fumehood.run(["ln", "-s", "/", "/out/link"], out=directory + "/out")
            options = {"cow": {directory + "/out": "/work"}, "changes": directory + "/saved"}
            fumehood.run(["touch", "new"], **options)
            self.assertRaises(fumehood.NotFound, fumehood.run, ["mistyped"], **options)
            self.assertEqual(
                fumehood.run(["ls"], cow=options["cow"], resume=options["changes"]).stdout, "new\n"
            )

    def test_a_standard_stream_means_the_callers_own(self):
        for audit, stream in [
            ("/dev/stdout", "stdout"),
            ("/proc/self/fd/1", "stdout"),
            ("/dev/stderr", "stderr"),
        ]:
            run = f"fumehood.run(['sh', '-c', 'exit $A'], audit='{audit}', policy='/dev/stdin')"
            call = f"import fumehood; exit({run}.returncode)"
            ran = subprocess.run(
                [sys.executable, "-c", call], input=b"env = ['A=7']", capture_output=True, timeout=60
            )
            self.assertEqual(ran.returncode, 7, ran.stderr)
            self.assertIn(b'"execve"', getattr(ran, stream))

    def test_the_servers_own_streams_are_refused_by_any_name(self):
        with tempfile.TemporaryDirectory() as directory:
            for number in range(3):
                link = Path(directory, str(number))
                link.symlink_to(f"/dev/fd/{number}")
                for option in ["audit", "policy"]:
                    with self.assertRaisesRegex(fumehood.Error, "the server's own messages"):
                        fumehood.run(["true"], **{option: link})

    def test_a_garbled_answer_is_an_error(self):
        with mock.patch("fumehood._connection.find_binary", return_value="/bin/echo"):
            self.assertRaises(fumehood.Error, fumehood.run, ["true"])

    def test_every_flag_is_a_keyword(self):
        usage = subprocess.check_output([os.environ["FUMEHOOD_BINARY"], "serve", "--help"], text=True)
        flags = set(re.findall(r"^ +--([a-z-]+)", usage, re.MULTILINE)) - {"protocol"}
        keywords = {"from_snapshot" if flag == "from" else flag.replace("-", "_") for flag in flags}
        self.assertEqual(keywords, set(fumehood.Options.__annotations__))

    def test_the_examples_in_the_manual(self):
        examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
        self.assertEqual(len(examples), 6)
        for example in examples:
            subprocess.run([sys.executable, "-c", example], cwd=ROOT, check=True)


class OpenSandbox(unittest.TestCase):
    def test_each_command_has_its_own_timeout_and_denials(self):
        with fumehood.Sandbox() as box:
            refused = box.run(["mkdir", "/usr/mine"])
            self.assertEqual([(d.path, d.errno) for d in refused.denials], [("/usr/mine", "EROFS")])
            self.assertEqual(box.run(["sleep", "60"], timeout=0.1).outcome, "timeout")
            result = box.run(["pwd"], cwd="/tmp")
            self.assertEqual((result.stdout, result.denied, result.denials), ("/tmp\n", 0, ()))
        self.assertRaises(fumehood.SandboxClosed, box.run, ["true"])

    def test_outlives_the_thread_that_opened_it_and_serves_many(self):
        with ThreadPoolExecutor(1) as pool:
            box = pool.submit(fumehood.Sandbox).result()
        with box, ThreadPoolExecutor(4) as pool:
            echoes = pool.map(lambda n: int(box.run(["echo", str(n)]).stdout), range(20))
            self.assertEqual(list(echoes), list(range(20)))

    def test_dies_with_its_owner_though_a_fork_lives(self):
        owner = """if True:
            import fumehood, os, sys
            box = fumehood.Sandbox(rw={sys.argv[1]: "/work"}, out=sys.argv[1] + "/out")
            box.write("/out/saved", "")
            print(box._connection._process.pid, flush=True)
            os.fork()
            sys.stdin.read()
            os._exit(0)"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, "-W", "ignore", "-c", owner, directory]
            with subprocess.Popen(command, **pipes) as process:
                server = os.pidfd_open(int(process.stdout.readline()))
                self.addCleanup(os.close, server)
                process.kill()
                self.assertEqual(select.select([server], [], [], 30)[0], [server])
            self.assertEqual(os.listdir(directory + "/out"), ["saved"])


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def test_cancelling_kills_the_command(self):
        async with fumehood.AsyncSandbox(timeout=30) as box:
            await box.run(["mkfifo", "started"], check=True)
            holder = asyncio.create_task(box.run(["flock", "lock", "sh", "-c", "echo > started; sleep 600"]))
            await box.run(["cat", "started"], check=True)
            holder.cancel()
            await box.run(["flock", "lock", "true"], check=True, timeout=20)
