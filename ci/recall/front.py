"""The engine that warmcheck starts: a proxy with one fault, before a real vLLM.

It runs in vLLM's own Python: front.py FOLDER FAULT MODEL --host HOST --port PORT FLAG...
It uses the deployment's shared server if that is running, and else boots one of its own. Either
way it passes on the server's log, and dies with the server.
"""

from __future__ import annotations

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import proxy_faults
import served
import small_faults
from proxy import Fault, Proxy


def make_fault(name: str, model: str) -> Fault:
    """A fault of the engine gets a proxy that changes nothing."""
    kind: type[Fault] = getattr(proxy_faults, name, getattr(small_faults, name, Fault))
    return kind(model)


async def empty_caches(client: aiohttp.ClientSession) -> None:
    """Makes a shared server forget the rows before this one."""
    while True:
        # This fails until the requests that the last row left behind have ended.
        async with client.post("/reset_prefix_cache") as reply:
            if (await reply.json())["success"]:
                break
        await asyncio.sleep(0.2)
    for route in ("/reset_mm_cache", "/reset_encoder_cache"):
        async with client.post(route) as reply:
            reply.raise_for_status()


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


async def before_shared_server(folder: Path, fault: Fault, host: str, port: int) -> int:
    shared = json.loads((folder / served.ADDRESS).read_text())
    proxy = Proxy(fault, shared["port"])
    await empty_caches(proxy.client)
    with open(folder / served.LOG, "rb", buffering=0) as log:

        def pass_on_log(size: int = -1) -> None:
            sys.stdout.buffer.write(log.read(size))
            sys.stdout.buffer.flush()

        pass_on_log(shared["boot_bytes"])
        log.seek(0, 2)
        # A line must not come later than the reply that caused it, or it is blamed on the next probe.
        proxy.before_each_reply = pass_on_log
        await proxy.listen(host, port)
        while is_running(shared["pid"]):
            await asyncio.sleep(0.1)
            pass_on_log()
    return 1


async def before_own_server(
    folder: Path, fault: Fault, host: str, port: int, arguments: list[str]
) -> int:
    own_port = served.free_port()
    command = served.command("vllm", arguments, own_port)
    server = await asyncio.create_subprocess_exec(*command, env=served.variables(folder))
    await Proxy(fault, own_port).listen(host, port)
    return await server.wait()


async def main() -> int:
    folder_name, name, model, _, host, _, port, *flags = sys.argv[1:]
    folder, fault = Path(folder_name), make_fault(name, model)
    (folder / served.SWITCH).write_text(name)
    if (folder / served.ADDRESS).exists():
        return await before_shared_server(folder, fault, host, int(port))
    return await before_own_server(folder, fault, host, int(port), [model, *flags])


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
