"""Stand-ins for a model and its inference server, so that verl's rollout runs with no GPU and no download."""

import json
from pathlib import Path

import hydra
import numpy as np
from tokenizers import pre_tokenizers
from transformers import Qwen2Config, Qwen2Tokenizer
from verl import DataProto
from verl.experimental.agent_loop import AgentLoopWorker
from verl.workers.rollout.replica import TokenOutput

HERE = Path(__file__).resolve().parent
CHAT_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def call(tool, **arguments):
    """A tool call, as a model writes it."""
    return f"<tool_call>{json.dumps({'name': tool, 'arguments': arguments})}</tool_call>"


class ScriptedServer:
    """Has the `generate` of verl's LLM client. The text comes from `await policy(prompt, tool_outputs)`."""

    def __init__(self, policy):
        self.policy = policy
        self.tokenizer = None

    async def generate(self, request_id, *, prompt_ids, **_):
        turns = [turn.partition("\n") for turn in self.tokenizer.decode(prompt_ids).split("<|im_start|>")]
        said = [(role, text.removesuffix("<|im_end|>\n")) for role, _, text in turns]
        [prompt] = [text for role, text in said if role == "user"]
        answer = await self.policy(prompt, [text for role, text in said if role == "tool"])
        return TokenOutput(token_ids=self.tokenizer.encode(answer + "<|im_end|>"))


def make_config(directory, *overrides):
    """trainer.yaml, with a model in `directory` that has no weights, and one token for each byte."""
    vocabulary = {byte: number for number, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    tokenizer.save_pretrained(directory)
    Qwen2Config(architectures=["Qwen2ForCausalLM"]).save_pretrained(directory)
    paths = [
        f"actor_rollout_ref.model.path='{directory}'",
        f"actor_rollout_ref.rollout.multi_turn.tool_config_path='{HERE}/tools.yaml'",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path='{HERE}/agent_loop.yaml'",
    ]
    with hydra.initialize_config_dir(str(HERE), version_base=None):
        return hydra.compose("trainer", [*paths, *overrides])


def make_worker(config, policy=None):
    """verl's own worker, in this process. In training it is a Ray actor."""
    server = ScriptedServer(policy)
    worker = AgentLoopWorker(config, server)
    server.tokenizer = worker.tokenizer
    return worker


def make_batch(rows):
    """Takes a (uid, prompt, task) for each trajectory, and gives what verl's trainer sends to a worker."""
    columns = {name: np.empty(len(rows), dtype=object) for name in ("uid", "raw_prompt", "extra_info")}
    for n, (uid, prompt, task) in enumerate(rows):
        columns["uid"][n] = uid
        columns["raw_prompt"][n] = [{"role": "user", "content": prompt}]
        columns["extra_info"][n] = {"task": task}
    return DataProto(non_tensor_batch=columns)
