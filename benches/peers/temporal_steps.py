"""Times Temporal's workflows of one and of ten no-op activities, and prints the pairs of seconds as JSON.

    temporal_steps.py ADDRESS PAIRS

This process is both the client and the worker.
"""

import asyncio
import json
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def noop() -> None:
    pass


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, count: int) -> None:
        for _ in range(count):
            await workflow.execute_activity(noop, start_to_close_timeout=timedelta(minutes=5))


async def main() -> None:
    client = await Client.connect(sys.argv[1])
    # The server may still hold polls of an earlier process, which would take tasks of the same queue.
    queue = str(uuid.uuid4())

    async def seconds_for(steps: int) -> float:
        began = time.monotonic()
        await client.execute_workflow(Steps.run, steps, id=str(uuid.uuid4()), task_queue=queue)
        return time.monotonic() - began

    # The sandbox would import this file again for each run.
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=queue, workflows=[Steps], activities=[noop], workflow_runner=runner):
        print(json.dumps([(await seconds_for(1), await seconds_for(10)) for _ in range(int(sys.argv[2]))]))


if __name__ == "__main__":
    asyncio.run(main())
