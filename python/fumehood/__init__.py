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
)
from fumehood._options import Options
from fumehood._results import Change, Denial, Entry, Result, Usage
from fumehood._sync import Sandbox, run

__all__ = [
    "AsyncSandbox",
    "Change",
    "CommandFailed",
    "CommandNotExecutable",
    "Denial",
    "Entry",
    "Error",
    "NotFound",
    "Options",
    "Result",
    "Sandbox",
    "SandboxClosed",
    "Usage",
    "run",
    "run_async",
]
