"""Two clients update one job. The second read it too early, and gets a typed 409.

Run it against any cluster that has the CRD: python conflict.py
"""

import asyncio

import gpujob
from gpujob.kube import Conflict, connect
from gpujob.sdk import GPUJOBS


async def main():
    async with gpujob.AsyncClient() as jobs, connect() as first, connect() as second:
        job = await jobs.submit(gpujob.job(["train"], image="example/trainer:1", suspend=True))
        try:
            mine = await first.get(GPUJOBS, job.name)
            yours = await second.get(GPUJOBS, job.name)

            await first.patch(GPUJOBS, job.name, {"spec": {"gpus": 2}})
            print(f"first:  changed gpus from {mine['spec']['gpus']} to 2")

            yours["spec"]["maxRetry"] = 5
            try:
                await second.replace(GPUJOBS, yours)  # This would set gpus back to 0.
            except Conflict as error:
                print(f"second: {type(error).__name__} ({error.status})")

            # `update` reads, edits and writes, and starts again after a conflict.
            job = await jobs.update(job, lambda spec: spec.update(maxRetry=5))
            print(f"both:   gpus={job.spec.gpus} maxRetry={job.spec.max_retry}")
        finally:
            await jobs.delete(job)


if __name__ == "__main__":
    asyncio.run(main())
