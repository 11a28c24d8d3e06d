- name: deltabox
  _target_: deltabox.verl.SandboxAgentLoop
  max_checkpoints: 16
  # The defaults for each row's extra_info.task.
  task:
    preload: import statistics
    submit: [src]
    grade: sh /grader/grade.sh
