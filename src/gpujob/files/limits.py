"""How much input is read. docs/files.md states these."""

MIB = 2**20

MAX_FILE_BYTES = 8 * MIB
MAX_JOB_BYTES = 3 * MIB  # As JSON. The API server takes no larger request.
MAX_VALUES = 500_000  # In one file, keys included.
MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
MAX_ALIAS_BYTES = 4 * MIB
VALUE_BYTES = 16  # What each value counts for besides its text, so that empty ones count too.
