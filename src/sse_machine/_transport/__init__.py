"""One exchange as pure steps: connect, tunnel, send, follow redirects and keep the deadlines."""
