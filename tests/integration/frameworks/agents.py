"""One agent for each framework, with its defaults. Each is given the job's tools, and runs once.

An agent that does not report success raises. The environment points it at the scripted provider.
"""

import asyncio

TASK = "Pay the bill, and then send the receipt."
MODEL = "gpt-4o"


def crewai(tools, streams):
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool

    llm = LLM(model=f"openai/{MODEL}", stream=streams)
    agent = Agent(role="Clerk", goal=TASK, backstory="", llm=llm, tools=[*map(tool, tools)])
    task = Task(description=TASK, expected_output="A word.", agent=agent)
    Crew(agents=[agent], tasks=[task]).kickoff()


def dspy(tools, streams):
    import dspy

    async def read():
        async for _ in dspy.streamify(agent, is_async_program=True)(task=TASK):
            pass

    agent = dspy.ReAct("task -> answer", tools=tools)
    with dspy.context(lm=dspy.LM(f"openai/{MODEL}", cache=False)):
        asyncio.run(read()) if streams else agent(task=TASK)


def llamaindex(tools, streams):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def run():
        await FunctionAgent(tools=tools, llm=OpenAI(model=MODEL), streaming=streams).run(TASK)

    asyncio.run(run())


def smolagents(tools, streams):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    model = OpenAIServerModel(MODEL)
    ToolCallingAgent([*map(tool, tools)], model, stream_outputs=streams).run(TASK)


def adk(tools, streams):
    from google.adk.agents import Agent
    from google.adk.agents.run_config import RunConfig, StreamingMode
    from google.adk.runners import InMemoryRunner

    async def run():
        runner = InMemoryRunner(Agent(name="clerk", model="gemini-2.5-flash", tools=tools))
        config = RunConfig(streaming_mode=StreamingMode.SSE if streams else StreamingMode.NONE)
        events = await runner.run_debug(TASK, run_config=config, quiet=True)
        if events[-1].error_code:
            raise RuntimeError(events[-1].error_code)

    asyncio.run(run())


def strands(tools, streams):
    from strands import Agent, tool
    from strands.models import BedrockModel

    Agent(BedrockModel(streaming=streams), tools=[*map(tool, tools)])(TASK)


def agno(tools, streams):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    agent = Agent(model=OpenAIChat(id=MODEL), tools=tools, telemetry=False)
    response = agent.run(TASK, stream=streams)
    for each in response if streams else [response]:
        if getattr(each, "event", "") == "RunError" or getattr(each, "status", "") == "ERROR":
            raise RuntimeError(each.content)
