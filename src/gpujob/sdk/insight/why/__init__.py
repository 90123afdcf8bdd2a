"""Why a job waits, failed or is silent."""
