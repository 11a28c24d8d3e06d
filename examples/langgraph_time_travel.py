"""An agent makes a mess. Going back in its thread brings back the files and the interpreter's variables too.

A scripted model stands in for the LLM, so this needs no key. Give create_agent any chat model in its place.
Needs `pip install '.[langgraph]'`.
"""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from deltabox.langgraph import Sandboxes

SCRIPT = {
    "Load the prices.": "prices = [3, 4, -1, 5]; print(*prices, file=open('prices.txt', 'w'), flush=True); prices",
    "Clean up.": "import os; os.remove('prices.txt'); prices.clear(); prices",
    "Drop the negative prices.": "[price for price in prices if price > 0], open('prices.txt').read()",
}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def replies():
    for number, code in enumerate(SCRIPT.values()):
        yield AIMessage("", tool_calls=[{"name": "python", "args": {"code": code}, "id": str(number)}])
        yield AIMessage("Done.")


def ask(agent, request, config):
    state = agent.invoke({"messages": [("user", request)]}, config)
    print(request, "->", state["messages"][-2].text)
    return state


with Sandboxes() as boxes:
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "prices"}}
    model = ScriptedModel(messages=replies())
    agent = create_agent(model, boxes.tools(), middleware=[boxes.middleware()], checkpointer=saver)

    ask(agent, "Load the prices.", thread)
    loaded = agent.get_state(thread)

    cleaned = ask(agent, "Clean up.", thread)
    print("It removed", boxes.checkpoint(cleaned["sandbox"]).diff(loaded.values["sandbox"]).removed)

    ask(agent, "Drop the negative prices.", loaded.config)  # from before the mess
    boxes.delete_thread("prices", saver)
