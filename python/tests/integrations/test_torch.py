"""PyTorch in a sandbox's interpreter."""

import importlib.util

import pytest

from skips import by_design
from support import execute, value


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason=by_design("`.ci/verl -m pytest` has torch"))
def test_a_fork_reseeds_the_default_generator_unless_it_was_given_a_seed(box):
    def draws(source):
        return {value(fork, "torch.rand(1, dtype=torch.float64).item()") for fork in source.fork(2)}

    assert box.run_code("import torch").ok
    assert len(draws(box)) == len(draws(box.fork()[0])) == 2
    execute(box, "torch.manual_seed(1)")
    assert len(draws(box)) == 1
