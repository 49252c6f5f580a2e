"""Runs each command that it reads, as a JSON line, and answers with its exit status and its milliseconds.

One copy runs natively and one under `myldctl run`, so that launches with either PT_INTERP can take turns.
"""

import json
import os
import sys
import time


def main() -> None:
    for line in sys.stdin:
        words, environment, output = json.loads(line)
        with open(output, "wb") as file:
            redirect = [(os.POSIX_SPAWN_DUP2, file.fileno(), 1)]
            began = time.perf_counter_ns()
            _, status = os.waitpid(os.posix_spawn(words[0], words, environment, file_actions=redirect), 0)
            elapsed = time.perf_counter_ns() - began
        print(json.dumps([os.waitstatus_to_exitcode(status), elapsed / 1e6]), flush=True)


if __name__ == "__main__":
    main()
