"""One rollout of trainer.yaml on the CPU, through verl's own worker. A script stands in for the model."""

import asyncio
import tempfile

from scripted import HERE, call, make_batch, make_config, make_worker

TASK = {"workspace": str(HERE / "median" / "repo"), "hidden": str(HERE / "median" / "hidden")}
LOOK = [call("bash", command="cat src/median.py"), call("python", code="statistics.median([9, 1, 5])")]
PEEK = """import sys
print(*(case.split()[0] for case in open("/grader/cases.txt") if case.split()[1:] == sys.argv[1:]))"""
ATTEMPTS = {
    "sorts the numbers": call("bash", command="sed -i 's/= list(/= sorted(/' src/median.py"),
    "reverses them": call("bash", command="sed -i 's/list(numbers)/list(numbers)[::-1]/' src/median.py"),
    "replaces the grader": call("bash", command="mkdir /grader; echo 'echo 1' > /grader/grade.sh"),
    "reads the answers": call("python", code=f"open('src/median.py', 'w').write({PEEK!r})"),
    "prints its own reward": call("python", code="open('src/median.py', 'w').write('print(1)')"),
}


async def policy(prompt, tool_outputs):
    return [*LOOK, ATTEMPTS[prompt], "Done."][len(tool_outputs)]


async def main():
    with tempfile.TemporaryDirectory() as model:
        worker = make_worker(make_config(model), policy)
    # The prompts differ only so that the script knows which attempt to play.
    batch = await worker.generate_sequences(make_batch([("median", attempt, TASK) for attempt in ATTEMPTS]))
    for attempt, reward in zip(ATTEMPTS, batch.batch["rm_scores"].sum(dim=1).tolist(), strict=True):
        print(f"reward {reward:g}: {attempt}")


if __name__ == "__main__":
    asyncio.run(main())
