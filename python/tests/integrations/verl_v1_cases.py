"""The v1 trainer's own worker, queue and sampler, on a real Ray. test_verl_v1.py runs this in a network namespace."""

import asyncio
import os
import uuid
from pathlib import Path

import pytest
import ray
import transfer_queue as queue
from test_verl import FIX, ScriptedServer, bash, configure, make_config, rollout  # noqa: F401
from verl.trainer.ppo.v1 import AgentLoopWorkerTQ
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync
from verl.utils import tensordict_utils

# ruff: noqa: F811

OVERRIDES = ["actor_rollout_ref.rollout.n=2", "transfer_queue.backend.SimpleStorage.num_data_storage_units=1"]


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes and os.getppid() == 1, "run test_verl_v1.py, which keeps Ray off the network"
    config = make_config(tmp_path_factory.mktemp("model"), *OVERRIDES)
    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=100 * 2**20)
    queue.init(config.transfer_queue)
    server = ScriptedServer(None)
    worker = AgentLoopWorkerTQ.__ray_actor_class__(config, server)  # here, rather than in an actor
    server.tokenizer = worker.tokenizer
    yield worker
    queue.close()
    ray.shutdown()


@pytest.fixture
def step(worker, own_store):
    """Does what the trainer does to get a batch of one group. A prompt says how many of its two fix the bug."""

    def refill(count):
        raise AssertionError("the trainer went on")

    def step(prompts, sampler=ReplayBuffer, metric=None, **task):
        left = {}

        async def policy(prompt, outputs):
            if outputs:
                return "Done."
            left[prompt] = left.get(prompt, int(prompt)) - 1
            return bash(FIX if left[prompt] >= 0 else "true")

        uids = [uuid.uuid4().hex for _ in prompts]
        columns = {
            "uid": uids,
            "index": list(range(len(prompts))),
            "raw_prompt": [[{"role": "user", "content": prompt}] for prompt in prompts],
            "extra_info": [{"task": rollout.TASK | {"store": str(own_store.path)} | task}] * len(prompts),
        }
        tags = [{"is_prompt": True, "status": "pending", "global_steps": 1} for _ in uids]
        queue.kv_batch_put(keys=uids, partition_id="train", tags=tags)

        async def generate():
            await worker.generate_sequences(tensordict_utils.get_tensordict(columns, {"global_steps": 1}))
            await asyncio.gather(*worker.background_tasks)

        worker.llm_client.policy = policy
        asyncio.run(generate())
        options = {"refill_fn": refill, "filter_groups_metric": metric, "train_batch_size": 1, "gen_batch_size": 1}
        return sampler("sync", None, None, "drop", None, **options).sample(1, "train", 1)

    yield step
    if left_over := list(queue.kv_list().get("train", ())):
        queue.kv_clear(keys=left_over, partition_id="train")


@pytest.mark.parametrize("metric", ["acc", "score"])
def test_dapo_keeps_only_the_group_that_differs(step, metric):
    batch, metrics = step(["0", "1", "2"], metric=metric)
    assert metrics["training/filter_groups/evicted_samples"] == 2
    scores = queue.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=["rm_scores"])["rm_scores"]
    assert sorted(row.sum().item() for row in scores.unbind()) == [0, 1]


@pytest.mark.parametrize("sampler", [ReplayBuffer, ReplayBufferAsync])
@pytest.mark.parametrize(
    ("task", "loop", "message"),
    [
        ({"stup": "true"}, {}, "no field 'stup'"),
        ({"memory": "lots"}, {}, "memory must be"),
        ({"grade": "echo 1"}, {}, "without calling `submission`"),
        ({}, {"max_checkpoints": -1}, "max_checkpoints must be"),
        ({}, {"_target_": "verl.experimental.agent_loop.tool_agent_loop.ToolAgentLoop"}, "check agent_name"),
    ],
)
def test_a_wrong_configuration_stops_the_trainer(step, configure, sampler, task, loop, message):
    configure(**loop)
    with pytest.raises(ValueError, match=f"DeltaBox has stopped the training.*{message}"):
        step(["1"], sampler, **task)


def test_a_fault_does_not(step):
    with pytest.raises(AssertionError, match="the trainer went on"):
        step(["1"], ReplayBufferAsync, setup="false")
