"""A list of tasks, with a stream of its entries and a WebSocket that adds to it."""

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI, HTTPException, Request, Response, WebSocket
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field


class Task(BaseModel):
    title: str = Field(min_length=1)
    done: bool = False


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, list[Task]]]:
    tasks = [Task(title="Read the docs")]
    yield {"tasks": tasks}
    print(f"Stopping with {len(tasks)} tasks")


app = FastAPI(title="Tasks", lifespan=lifespan)


@app.get("/tasks")
async def list_tasks(request: Request) -> list[Task]:
    return list(request.state.tasks)


@app.post("/tasks", status_code=201)
async def add_task(task: Task, request: Request, response: Response) -> Task:
    request.state.tasks.append(task)
    response.headers["Location"] = str(request.url_for("read_task", number=len(request.state.tasks)))
    return task


@app.get("/tasks/{number}")
async def read_task(number: int, request: Request) -> Task:
    tasks: list[Task] = request.state.tasks
    if not 1 <= number <= len(tasks):
        raise HTTPException(404, "There is no such task")
    return tasks[number - 1]


@app.get("/events")
async def stream_tasks(request: Request) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        for task in request.state.tasks:
            yield f"data: {task.model_dump_json()}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@app.websocket("/live")
async def add_live(websocket: WebSocket) -> None:
    await websocket.accept()
    async for title in websocket.iter_text():
        websocket.state.tasks.append(Task(title=title))
        await websocket.send_text(f"{len(websocket.state.tasks)} tasks")
