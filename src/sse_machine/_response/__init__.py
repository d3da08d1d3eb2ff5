"""The stream machine, and the dispatcher that passes frames to a dialect's parser."""
