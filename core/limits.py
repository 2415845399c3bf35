"""The documented limits. Each is well above real use, and bounds what one request can cost."""

MAX_BODY_BYTES = 2**20
MAX_BUNDLE_BYTES, MAX_UNPACKED_BUNDLE_BYTES = 64 * 2**20, 256 * 2**20
MAX_BUILDS = 64
MAX_CASES = 50_000  # in a run
MAX_ACTIVE_RUNS = 2000
MAX_LOG_CHARACTERS = 65_536  # of a job; the end is kept
MAX_TESTS = 2000  # that pytest collects for one program
