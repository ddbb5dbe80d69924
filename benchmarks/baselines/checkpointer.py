"""LangGraph's PostgreSQL checkpointer, which commits before each step under `sync` durability.

The system prompt stays in the node, as is usual, so LangGraph does not pay to store it.
"""

from typing import Annotated, Any, TypedDict

import psycopg
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel._messages import _messages_delta_reducer
from psycopg.rows import dict_row

from benchmarks.harness.sandbox import Storage
from benchmarks.harness.workload import Turn


class DeltaState(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(_messages_delta_reducer)]


class FullHistory:
    """Each checkpoint holds the whole history."""

    state: Any = MessagesState

    def __init__(self, storage: Storage) -> None:
        saver = PostgresSaver(
            psycopg.connect(storage.url, autocommit=True, prepare_threshold=0, row_factory=dict_row)
        )
        saver.setup()
        graph = StateGraph(self.state).add_node("model", self.call_model).add_edge(START, "model")
        self.graph = graph.compile(checkpointer=saver)

    def call_model(self, state: Any, config: RunnableConfig) -> dict[str, list[AIMessage]]:
        self.checkpoint = config["configurable"]["checkpoint_map"][""]
        return {"messages": [AIMessage(self.current.reply)]}

    def record_turn(self, turn: Turn) -> dict[str, str]:
        self.current = turn
        config = {"configurable": {"thread_id": turn.thread}}
        question = HumanMessage(turn.request["messages"][-1]["content"])
        self.graph.invoke({"messages": [question]}, config, durability="sync")
        return {"thread_id": turn.thread, "checkpoint_id": self.checkpoint}

    def read_input(self, handle: dict[str, str]) -> list[str]:
        state = self.graph.get_state({"configurable": handle})
        return [message.content for message in state.values["messages"]]


class Delta(FullHistory):
    """Each checkpoint holds what changed."""

    state = DeltaState
