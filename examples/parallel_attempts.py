"""Tries several commands at once, each in its own fork, and goes on from the first that works."""

import asyncio

import deltabox

ATTEMPTS = ["sed -i s/41/40/ answer.txt", "sleep 60", "sed -i s/41/42/ answer.txt", "rm answer.txt"]


async def attempt(fork: deltabox.Sandbox, command: str) -> deltabox.Checkpoint | None:
    async with fork:
        await fork.aio.run(command)
        check = await fork.aio.run("grep -x 42 answer.txt")
        return await fork.aio.checkpoint(command) if check.ok else None


async def main() -> None:
    async with deltabox.Sandbox() as box:
        await box.aio.files.write("answer.txt", "41\n")
        forks = await box.aio.fork(len(ATTEMPTS))
        tasks = [asyncio.create_task(attempt(fork, command)) for fork, command in zip(forks, ATTEMPTS, strict=True)]
        for finished in asyncio.as_completed(tasks):
            if winner := await finished:
                await box.aio.rollback(winner)  # any checkpoint of the store will do, a fork's too
                print(f"{winner.name} gives {await box.aio.files.read('answer.txt')}", end="")
                break
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


asyncio.run(main())
