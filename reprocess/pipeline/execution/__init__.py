"""One run: its session, its event loop, and what it reports."""
