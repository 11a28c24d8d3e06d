tools:
  - class_name: deltabox.verl.BashTool
    config: {type: native, timeout: 60}
  - class_name: deltabox.verl.PythonTool
    config: {type: native, timeout: 60}
