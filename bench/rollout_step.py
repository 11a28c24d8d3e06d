"""Times rollout steps of verl's own worker. It runs in verl's environment, for scenarios/rollout.py.

python -m bench.rollout_step PLAN    prints a line of JSON for each step
"""

import asyncio
import contextlib
import json
import random
import statistics
import sys
import tempfile
import time

import deltabox
from examples.verl.scripted import call, make_batch, make_config, make_worker

GROUP = 8
TOKENS_IN_A_TURN = (100, 500)


async def step(worker, plan: dict, count: int, seed: int) -> dict:
    lengths = random.Random(seed)
    turns = [*(call(tool, **arguments) for tool, arguments in plan["calls"]), "Done."]
    seconds = [[lengths.randint(*TOKENS_IN_A_TURN) / plan["tokens_a_second"] for _ in turns] for _ in range(count)]

    async def policy(prompt: str, outputs: list[str]) -> str:
        if outputs and any(sign in outputs[-1] for sign in ("[exit code", "[timed out", "Traceback")):
            raise RuntimeError(outputs[-1])
        await asyncio.sleep(seconds[int(prompt)][len(outputs)])
        return turns[len(outputs)]

    # As in training, no task comes twice: each step builds its own checkpoints.
    tasks = [plan["task"] | {"env": {"TASK": f"{count} {seed} {group}"}} for group in range(count // GROUP)]
    batch = make_batch([(str(n // GROUP), str(n), tasks[n // GROUP]) for n in range(count)])
    worker.llm_client.policy = policy
    start = time.perf_counter()
    output = await worker.generate_sequences(batch)
    whole = time.perf_counter() - start
    if output.batch["rm_scores"].sum() != count or any(output.non_tensor_batch["deltabox_fault"]):
        raise RuntimeError(f"every trajectory should be rewarded: {set(output.non_tensor_batch['deltabox_fault'])}")
    waits = [metrics["tool_calls"] + metrics["compute_score"] for metrics in output.meta_info["metrics"]]
    return {"count": count, "whole": whole, "generating": max(map(sum, seconds)), "mean_wait": statistics.fmean(waits)}


async def main(plan: dict) -> None:
    with tempfile.TemporaryDirectory() as model, contextlib.redirect_stdout(sys.stderr):
        worker = make_worker(make_config(model, "data.max_response_length=16384"))
    with deltabox.Store(plan["task"]["store"]) as store:
        for count in plan["counts"]:
            for seed in range(plan["steps"]):
                store.settle()
                print(json.dumps(await step(worker, plan, count, seed)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
