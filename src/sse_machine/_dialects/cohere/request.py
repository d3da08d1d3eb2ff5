"""Cohere requests. They declare their tools as chat does."""

from ..._types.spec import DeclaredTools
from ..request_format import Body, Endpoint, RequestFormat, declared_functions


class CohereRequests(RequestFormat):
    path = "/v2/chat"
    input_key = "messages"

    def is_model_call(self, endpoint: Endpoint, body: Body) -> bool:
        return True

    def is_shared_path(self, body: Body) -> bool:
        """Any chat application may have a second version, but only a model's request names one."""
        return not body.get("model")

    def declared_tools(self, body: Body) -> DeclaredTools:
        return declared_functions(body.get("tools"))

    def forces_call(self, body: Body) -> bool:
        return body.get("tool_choice") in ("REQUIRED", "required")
