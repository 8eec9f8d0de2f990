"""Drives `fumehood mcp` through every tool with the official client: `python mcp_client.py BINARY`."""

import asyncio
import base64
import contextlib
import functools
import sys
import tempfile
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 200).decode()


async def call_tool(session, tool, /, fails=False, **arguments):
    """The last part of the answer."""
    result = await session.call_tool(tool, arguments)
    assert bool(result.is_error) == fails, result
    return result.content[-1]


async def drive(session, directory):
    call = functools.partial(call_tool, session)
    assert "/work/data is read-only" in (await session.initialize()).instructions
    names = {tool.name for tool in (await session.list_tools()).tools}
    processes = {"start_process", "read_output", "send_input", "stop_process"}
    assert names == {"run_command", "run_code", "read_file", "write_file", "list_files", *processes}

    await call("write_file", path="src/n.txt", content="21")
    assert (await call("run_code", code="print(2 * int(open('src/n.txt').read()))")).text.endswith("\n42\n")
    assert (await call("run_code", code="console.log(6 * 7)", language="javascript")).text.endswith("\n42\n")
    assert (await call("run_command", command="tee /out/kept", stdin="hello")).text.endswith("\nhello")
    assert (await call("read_file", path="data/given")).text == "from the host"
    assert (await call("list_files")).text == "data/\nsrc/"

    await call("write_file", path="chart.png", content=PICTURE, base64=True)
    picture = await call("read_file", path="chart.png")
    assert (picture.type, picture.mime_type, picture.data) == ("image", "image/png", PICTURE)

    long = (await call("run_command", command="seq 100000 | tee long")).text
    assert len(long) < 21_000 and "bytes cut" in long and long.endswith("100000\n")
    assert "offset 20000" in (await call("read_file", path="long")).text
    assert (await call("read_file", path="long", offset=588_888)).text == "100000\n"

    assert "timed out" in (await call("run_command", fails=True, command="sleep 60", timeout=3600)).text
    assert "Read-only" in (await call("write_file", fails=True, path="data/given", content="")).text
    await call("run_command", command=f"ln -s {directory}/canary link")
    assert "No such file" in (await call("read_file", fails=True, path="link")).text


async def serve_a_page(session):
    call = functools.partial(call_tool, session)
    left = (await call("run_command", command="[[ -n $BASH ]] && { sleep 600 & }")).text
    assert "killed what the command left running" in left and "start_process" in left, left

    await call("write_file", path="index.html", content="first")
    started = (await call("start_process", command="python3 -m http.server 8000", wait=60)).text
    assert started.startswith("[process 1 is running]") and "Serving HTTP" in started, started
    await call("write_file", path="index.html", content="second")
    assert (await call("run_command", command="curl -fsS localhost:8000")).text.endswith("\nsecond")
    assert '"GET / HTTP/1.1" 200' in (await call("read_output", id=1, wait=60)).text
    assert "no new output" in (await call("read_output", id=1, wait=0)).text
    assert "killed by SIGTERM" in (await call("stop_process", id=1)).text
    await call("run_command", fails=True, command="curl -fsS localhost:8000")
    assert "no process 7" in (await call("read_output", fails=True, id=7)).text

    await call("start_process", command="stty -echo; echo ready; tr a-z A-Z", pty=True, wait=60)
    assert (await call("send_input", id=2, text="loud\n", wait=60)).text.endswith("LOUD\r\n")
    assert "exited with 0" in (await call("send_input", id=2, close=True, wait=60)).text

    await call("start_process", command=r"printf 'a\xe2\x82'; read line; printf '\xac'", wait=60)
    assert "€" in (await call("send_input", id=3, text="\n", wait=60)).text


async def draw_a_chart(session):
    call = functools.partial(call_tool, session)
    prepare = "import pandas; pandas.DataFrame({'sold': [3, 5, 4]}).to_excel('my sales.xlsx', index=False)"
    assert "refused" not in (await call("run_code", code=prepare)).text
    load = "import pandas; sales = pandas.read_excel('my sales.xlsx'); int(sales.sold.sum())"
    loaded = (await call("run_code", code=load, session="a")).text
    assert loaded.endswith("value:\n12") and "refused" not in loaded, loaded
    chart = await call("run_code", code="sales.plot.bar()", session="a")
    assert chart.mime_type == "image/png" and base64.b64decode(chart.data).startswith(b"\x89PNG")

    assert "NameError" in (await call("run_code", fails=True, code="sales", session="b")).text
    stuck = await call("run_code", fails=True, code="while True: pass", session="a", timeout=0.2)
    assert "variables are kept" in stuck.text
    code = "import os; os.system('mkdir /usr/mine'); len(sales), input()"
    refused = (await call("run_code", code=code, session="a", stdin="typed")).text
    assert "changing /usr/mine was refused" in refused and refused.endswith("(3, 'typed')"), refused
    assert "state is gone" in (await call("run_code", fails=True, code="os.abort()", session="a")).text
    await call("run_code", fails=True, code="1", language="bash", session="a")

    uri = "file:///work/my%20sales.xlsx"
    assert uri in (await call("read_file", fails=True, path="my sales.xlsx")).text
    assert uri in [str(resource.uri) for resource in (await session.list_resources()).resources]
    assert base64.b64decode((await session.read_resource(uri)).contents[0].blob).startswith(b"PK")
    assert (await session.read_resource("file:///etc/hostname")).contents[0].text == "fumehood\n"
    assert len((await session.list_resource_templates()).resource_templates) == 1


async def follow_progress(session):
    async def release(progress, total, message):
        if message == "half way":
            await session.call_tool("write_file", {"path": "released", "content": ""})

    command = "echo half way; until [ -e released ]; do sleep 0.1; done"
    tasks = []

    async def hear(*notice):
        tasks.append(asyncio.create_task(release(*notice)))

    assert not (await session.call_tool("run_command", {"command": command}, progress_callback=hear)).is_error
    await asyncio.gather(*tasks)


@contextlib.asynccontextmanager
async def connect(binary, directory, *options):
    server = StdioServerParameters(command=str(Path(binary).resolve()), args=["mcp", *options], cwd=directory)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        yield session


async def main(binary):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "data").mkdir()
        (directory / "data/given").write_text("from the host")
        (directory / "canary").write_text("not for the guest")
        async with connect(binary, directory, "--ro", "data", "--out", "out", "--timeout", "5s") as session:
            await drive(session, directory)
        assert (directory / "out/kept").read_text() == "hello"
        async with connect(binary, directory, "--timeout", "2m") as session:
            await session.initialize()
            for story in serve_a_page, draw_a_chart, follow_progress:
                await story(session)
        async with connect(binary, directory, "--hide", "bash") as session:
            await session.initialize()
            assert (await call_tool(session, "run_command", command="echo $0")).text.endswith("\nsh\n")
    print("every tool works")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
