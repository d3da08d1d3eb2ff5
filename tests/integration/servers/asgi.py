"""The app that hypercorn serves. With `/raise` in the path, it raises mid-body."""

from tests.support import ANSWER


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": []})
    for event in ANSWER.events()[: None if "/whole" in scope["path"] else -1]:
        await send({"type": "http.response.body", "body": event, "more_body": True})
    if "/raise" in scope["path"]:
        raise RuntimeError
    await send({"type": "http.response.body"})
