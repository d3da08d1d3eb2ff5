from tests.io_bindings.proxy.conftest import host, serve

__all__ = ["host", "serve"]
