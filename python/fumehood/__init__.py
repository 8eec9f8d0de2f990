"""Run untrusted programs in a sandbox, in the manner of `subprocess.run`.

>>> import fumehood
>>> fumehood.run(["python3", "-c", "print(42)"], timeout=10).stdout
'42\\n'
"""

from fumehood._async import AsyncSandbox, run_async
from fumehood._errors import (
    CommandFailed,
    CommandNotExecutable,
    Error,
    NotFound,
    SandboxClosed,
    TimeoutExpired,
)
from fumehood._interpreter import AsyncInterpreter, Interpreter
from fumehood._options import Options
from fumehood._process import AsyncProcess, Process
from fumehood._results import Cell, Change, Denial, Entry, Image, Result, Usage
from fumehood._streams import AsyncReader, AsyncWriter, Reader, Writer
from fumehood._sync import Sandbox, run

__all__ = [
    "AsyncInterpreter",
    "AsyncProcess",
    "AsyncReader",
    "AsyncSandbox",
    "AsyncWriter",
    "Cell",
    "Change",
    "CommandFailed",
    "CommandNotExecutable",
    "Denial",
    "Entry",
    "Error",
    "Image",
    "Interpreter",
    "NotFound",
    "Options",
    "Process",
    "Reader",
    "Result",
    "Sandbox",
    "SandboxClosed",
    "TimeoutExpired",
    "Usage",
    "Writer",
    "run",
    "run_async",
]
