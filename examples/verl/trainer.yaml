# verl's PPO trainer with DeltaBox's agent loop. From the top of the checkout, with your own model and data:
#
#     python -m verl.trainer.main_ppo --config-path "$PWD/examples/verl" --config-name trainer \
#         actor_rollout_ref.model.path=... data.train_files=... data.val_files=...
hydra:
  searchpath: [pkg://verl.trainer.config]

defaults: [ppo_trainer, _self_]

algorithm:
  adv_estimator: grpo

data:
  max_prompt_length: 2048
  max_response_length: 4096

actor_rollout_ref:
  rollout:
    name: vllm
    n: 8
    multi_turn:
      enable: true
      format: hermes
      max_assistant_turns: 10
      max_tool_response_length: 4000 # verl's default cuts a tool's output to 256 characters
      tool_config_path: examples/verl/tools.yaml
    agent:
      default_agent_loop: deltabox
      agent_loop_config_path: examples/verl/agent_loop.yaml
