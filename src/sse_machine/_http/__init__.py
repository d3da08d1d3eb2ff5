"""What HTTP says about a message: its URL, its headers, and how its body is encoded."""
