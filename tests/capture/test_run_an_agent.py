"""Every call of an agent framework that uses a wrapped client is recorded."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import muniment
from lineage.models import Message
from tests.chat import build_completion
from tests.provider import Reply


def test_a_tool_loop_under_pydantic_ai_is_recorded(commits, provider):
    lookup = {"name": "find_order", "arguments": '{"number": 4812}'}
    tool_calls = [{"id": "call_1", "type": "function", "function": lookup}]
    provider.enqueue(
        Reply.from_json(
            build_completion({"role": "assistant", "content": None, "tool_calls": tool_calls})
        )
    )
    client = muniment.wrap(provider.create_openai_client(asynchronous=True))
    agent = Agent(OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)))

    @agent.tool_plain
    def find_order(number: int) -> str:
        return f"Order {number} is in Leeds."

    async def run_agent():
        async with client:
            first = await agent.run("Where is order 4812?")
            async with agent.run_stream("Thanks", message_history=first.all_messages()) as second:
                return await second.get_output()

    with muniment.conversation(thread="ticket-1", subject="customer-1") as chat:
        assert asyncio.run(run_agent()) == "Hello there."

    call_evidence = [muniment.evidence(call.id) for call in chat.calls]
    assert [item.request for item in call_evidence] == [item.json for item in provider.received]
    assert [item.status for item in call_evidence] == ["ok"] * 3
    assert [(message.role, message.text) for message in Message.objects.all()] == [
        ("user", "Where is order 4812?"),
        ("assistant", ""),
        ("tool", "Order 4812 is in Leeds."),
        ("assistant", "Hello there."),
        ("user", "Thanks"),
        ("assistant", "Hello there."),
    ]
