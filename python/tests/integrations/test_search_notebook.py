"""Async searches in a real kernel, whose loop is always running."""

from test_jupyter import kernel, own_directories  # noqa: F401


def test_async_functions_work_with_and_without_await(kernel):  # noqa: F811
    reply, _ = kernel.run("""
        import deltabox, deltabox.search
        box = deltabox.Sandbox()

        async def propose(box, node):
            return ["echo >> file"]

        async def evaluate(box, node):
            return len((await box.aio.run("cat file")).stdout)

        result = deltabox.search.mcts(box, propose, evaluate, nodes=2)
        await deltabox.search.aio.mcts(result, propose, evaluate, nodes=1)
        assert result.score == 3
    """)
    assert reply["status"] == "ok", reply
