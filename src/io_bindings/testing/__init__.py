"""A scripted provider on loopback, and an audit that runs an agent on every malformed response.

Nothing here listens on, or connects to, any address but loopback.
"""

from sse_machine.testing._request import ReceivedRequest

from ._audit import audit
from ._audit_report import AuditedForm, AuditReport
from ._provider import Provider

__all__ = ["AuditReport", "AuditedForm", "Provider", "ReceivedRequest", "audit"]
