"""Responses over WebSocket: lanes, open responses and limits, for the guard and the proxy."""
