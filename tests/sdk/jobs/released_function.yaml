# A function's job as the release 92ab4d1 stored it.
apiVersion: gpucloud.dev/v1
kind: GpuJob
metadata:
  name: released
spec:
  image: gpujob.invalid/local
  command:
  - python3
  - -c
  - import os; exec(os.environ['GPUJOB_RUNNER'])
  gpus: 0
  replicas: 1
  env:
  - name: GPUJOB_FUNCTION
    value: eJwdy7EKwzAMRdFdX/HGBrJ1K2TMHnB24RI7OMSSUeX/r8mdz82mFcy5e7fEjFKbmiOKqEcvKj8K+7oFLHjTkTLcYpHXbdOHMLI0RsFtMx5HdLZ+6ZfrYGN6+B/2QCHb
  - name: GPUJOB_ARGS
    value: "{\"lr\": \"{lr}\"}"
  - name: GPUJOB_RUNNER
    value: |
      """Runs in the user's image, as the text of a variable: the standard library of Python 3.9 only."""

      import asyncio
      import base64
      import dataclasses
      import importlib
      import inspect
      import json
      import os
      import sys
      import tempfile
      import zlib
      from pathlib import Path

      RESULT_MARK = "gpujob: result"
      MAX_RESULT = 1 << 20
      _PIECE = 4000  # A pipe keeps a write of up to 4,096 bytes whole among those of other processes.


      def main() -> None:
          source = zlib.decompress(base64.b64decode(os.environ["GPUJOB_FUNCTION"]))
          # A file, for tracebacks and spawned processes. Here even a read-only container may write.
          with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
              Path(folder, "gpujob_function.py").write_bytes(source)
              sys.path.append(folder)
              try:
                  function = importlib.import_module("gpujob_function").gpujob_main
                  result = function(**json.loads(os.environ["GPUJOB_ARGS"]))
                  if inspect.iscoroutine(result):
                      result = asyncio.run(result)
                  if os.environ.get("RANK", os.environ["GPUJOB_INDEX"]) == "0":
                      _report(result)
              except Exception:
                  sys.excepthook(*sys.exc_info())  # While the file is there to quote from.
                  sys.exit(1)


      def _plain(value: object) -> object:
          if hasattr(value, "tolist"):  # Tensors, and NumPy's arrays and numbers.
              return value.tolist()
          if isinstance(value, os.PathLike):
              return os.fsdecode(value)
          if isinstance(value, (set, frozenset)):
              return list(value)
          if dataclasses.is_dataclass(value) and not isinstance(value, type):
              return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
          raise TypeError(f"the function's result holds a {type(value).__name__}, which is not JSON")


      def _report(result: object) -> None:
          text = json.dumps(result, default=_plain)
          if len(text) > MAX_RESULT:
              raise ValueError("the function's result is over 1 MiB of JSON; write it to a volume")
          sys.stdout.flush()
          pieces = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
          for number, piece in enumerate(pieces, 1):
              os.write(1, f"{RESULT_MARK} {number}/{len(pieces)} <{piece}>\n".encode())


      if __name__ == "__main__":
          main()
