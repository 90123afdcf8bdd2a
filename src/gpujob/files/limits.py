"""How much input is read. docs/files.md states these."""

MIB = 2**20

MAX_FILE_BYTES = 8 * MIB
MAX_JOB_BYTES = 3 * MIB  # As JSON. The API server takes no larger request.
MAX_DEPTH = 64
MAX_ALIAS_BYTES = 4 * MIB
VALUE_BYTES = 16  # What each value counts for besides its text, so that empty ones count too.
