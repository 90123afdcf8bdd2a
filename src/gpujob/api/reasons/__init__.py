"""Why a job waits, restarts or has stopped, as data, and the sentences made from that data."""
