"""The interpreter, with only the guest's standard library. `notebook.py` tries pandas and matplotlib."""

import asyncio
import textwrap
import unittest

import fumehood

PATIENCE = 60


class Cells(unittest.TestCase):
    def setUp(self):
        self.box = self.enterContext(fumehood.Sandbox(timeout=PATIENCE, memory="256M"))
        self.python = self.box.interpreter()

    def value(self, code):
        cell = self.python.run(textwrap.dedent(code))
        self.assertEqual((cell.outcome, cell.error), ("ok", None), cell.stderr)
        return cell.value

    def test_variables_last_and_the_last_expression_is_the_value(self):
        self.assertIsNone(self.value("x = 21"))
        self.assertEqual(self.value("x * 2"), "42")
        self.assertEqual(self.value("import asyncio\nawait asyncio.sleep(0, _ + 1)"), "43")
        self.assertEqual(
            self.value("\ufeff[name for name in dir() if name[0] != '_']\r\n"), "['asyncio', 'x']"
        )
        self.assertEqual(self.value("def f(a: int): pass\nf.__annotations__"), "{'a': <class 'int'>}")
        self.assertIsNone(self.value("# nothing"))
        self.assertIn("NameError", self.box.interpreter().run("x").error)

    def test_cells_behave_as_one_script(self):
        self.assertEqual(
            self.value("import asyncio\nt = asyncio.create_task(asyncio.sleep(0, 5))\nawait t"), "5"
        )
        self.value("from __future__ import annotations")
        self.value("def f(a: undefined): pass\nleft_open = open('file', 'w')\nleft_open.write('kept')")
        self.python.close()
        self.assertEqual(self.box.read("file"), b"kept")

    def test_all_output_belongs_to_its_cell(self):
        code = "import os, sys; print('a', end=''); os.system('echo b; echo c >&2'); os.write(1, b'\\0\\xff')"
        cell = self.python.run(code)
        self.assertEqual((cell.stdout, cell.stderr, cell.value), ("ab\n\0\ufffd", "c\n", "2"))
        self.assertEqual(self.python.run("os.close(1); os.close(2); sys.stdout = None; 7").value, "7")

    def test_a_traceback_shows_the_cells_and_nothing_else(self):
        self.value("def half(n):\n    return n / 0")
        cell = self.python.run("print('before')\nhalf(1)")
        self.assertEqual((cell.outcome, cell.stdout), ("error", "before\n"))
        self.assertRegex(cell.error, r'(?s)^Traceback[^\n]*\n  File "<cell 2>", line 2.*n / 0.*ZeroDivision')
        self.assertRegex(self.python.run("1 +").error, r'(?s)^  File "<cell 3>".*SyntaxError')
        self.assertIn("EOFError", self.python.run("input()").error)
        self.assertEqual([self.python.run(f"exit({n})").outcome for n in (0, 1)], ["ok", "error"])
        self.assertEqual(self.value("half.__name__"), "'half'")

    def test_a_timeout_keeps_the_variables_and_what_earlier_cells_started(self):
        self.value("import os, subprocess, time; server = subprocess.Popen(['sleep', '600'])")
        for code in "while True: pass", "time.sleep(600)", "import asyncio; await asyncio.sleep(600)":
            for timeout in 0.000001, 0.1:
                cell = self.python.run(code, timeout=timeout)
                self.assertEqual(cell.outcome, "timeout")
                self.assertRegex(cell.error, "KeyboardInterrupt\nThe cell timed out")
        self.assertEqual(self.value("server.poll(), server.args"), "(None, ['sleep', '600'])")
        self.assertEqual(self.python.run("os.system('sleep 600')", timeout=0.2).outcome, "timeout")
        self.assertEqual(self.value("len(server.args)"), "2")

    def test_a_crash_says_that_the_state_is_gone(self):
        for code, why in [
            ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
            ("import os; os._exit(4)", "exited with 4"),
            ("import time; hoard = b'x' * (1 << 30); time.sleep(60)", "ran out of memory"),
        ]:
            self.value("x = 1")
            cell = self.python.run(f"print('last words'); {code}")
            self.assertEqual((cell.outcome, cell.stdout), ("crashed", "last words\n"))
            self.assertRegex(cell.error, f"{why}.*state is gone")
            self.assertEqual(self.value("'x' in dir()"), "False")

    def test_one_that_ignores_the_interrupt_is_killed(self):
        self.value("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])")
        self.assertRegex(self.python.run("while True: pass", timeout=0.01).error, "timed out.*state is gone")

    def test_a_death_between_cells_is_not_hidden(self):
        pid = self.value("import os; os.getpid()")
        self.box.run(["sh", "-c", f"kill -9 {pid}; while kill -0 {pid}; do :; done"])
        self.assertRegex(self.python.run("open('ran', 'w')").error, "SIGKILL.*state is gone")
        self.assertEqual(self.box.listdir(), [])

    def test_much_output_and_long_values_are_cut(self):
        cell = self.python.run("print('<' + 'x' * (20 << 20) + '>'); 'y' * (5 << 20)")
        self.assertRegex(cell.stdout, r"^<x+\n\[\d+ bytes cut.*\nx+>\n$")
        self.assertLess(len(cell.stdout), 17 << 20)
        self.assertLess(len(cell.value), 2 << 20)
        self.assertEqual(self.value(f"len('{'z' * 1_000_000}')"), "1000000")

    def test_rich_displays_are_images(self):
        self.value("""
            class Picture:
                def _repr_png_(self): return bytes(range(256)) * 99
            class Drawing:
                def _repr_mimebundle_(self, **_): return {"image/svg+xml": "<svg/>"}
        """)
        cell = self.python.run("display(Drawing(), 'text', Picture); Picture()")
        self.assertEqual(cell.images, [b"<svg/>", bytes(range(256)) * 99])
        self.assertEqual([image.media_type for image in cell.images], ["image/svg+xml", "image/png"])
        self.assertEqual(cell.stdout, "'text'\n<class '__main__.Picture'>\n")

    def test_functions_from_cells_work_in_pools(self):
        self.value("import multiprocessing as mp, concurrent.futures as cf, math, threading")
        self.value("def first(n): return n + 1\nwith mp.Pool(2) as p: assert p.map(first, [1]) == [2]")
        self.value("earlier = mp.Pool(1)")
        self.value("""
            SCALE, lock = 10, threading.Lock()
            def factorial(n): return n * factorial(n - 1) if n else 1
            def work(n, extra=0.5): return SCALE * factorial(first(n)) + math.floor(extra)
            def adder(a): return lambda n: n + a
        """)
        self.assertEqual(self.value("earlier.map(work, [2]) + earlier.map(adder(1), [1])"), "[60, 2]")
        for method in "fork", "spawn", "forkserver":
            code = f"list(cf.ProcessPoolExecutor(1, mp.get_context('{method}')).map(work, [1, 2]))"
            self.assertEqual(self.value(code), "[20, 60]")

    def test_a_forked_child_does_not_answer(self):
        self.assertEqual(
            self.value("import os\nchild = os.fork()\nchild and os.waitpid(child, 0)[1] + 1"), "1"
        )
        self.assertEqual(self.value("2"), "2")

    def test_files_in_the_working_directory_are_the_cells_alone(self):
        self.box.write("json.py", "raise SystemExit")
        self.box.write("mine.py", "ANSWER = 42")
        self.assertEqual(self.box.interpreter().run("import mine; mine.ANSWER").value, "42")

    def test_what_cannot_work_says_why(self):
        self.assertRaises(fumehood.NotFound, self.box.interpreter, "no-such-python")
        self.assertRaisesRegex(fumehood.Error, "needs Python 3.8", self.box.interpreter, "cat")
        self.assertRaisesRegex(fumehood.Error, "not a time", self.python.run, "1", timeout="soon")
        pid = self.value("import os; os.getpid()")
        self.python.close()
        self.assertEqual(self.box.run(["test", "-e", f"/proc/{pid}"]).returncode, 1)
        self.assertRaisesRegex(fumehood.Error, "has been closed", self.python.run, "1")


class Asyncio(unittest.IsolatedAsyncioTestCase):
    async def test_cancelling_interrupts_the_cell_and_cells_take_turns(self):
        async with fumehood.AsyncSandbox(timeout=PATIENCE) as box, await box.interpreter() as python:
            await box.run(["mkfifo", "started"])
            busy = asyncio.create_task(python.run("x = [1]; open('started', 'w').close()\nwhile True: pass"))
            await box.run(["cat", "started"])
            busy.cancel()
            cells = await asyncio.gather(python.run("x += [2]"), python.run("x"))
            self.assertEqual(cells[1].value, "[1, 2]")
