"""Tries several learning rates on a local cluster, and reports why any run failed.

It needs no cluster and no GPU: python sweep.py
"""

import asyncio

import gpujob

# Gradient descent on x², which diverges for a rate above 1.
DESCENT = """
import sys
x, rate = 1.0, float(sys.argv[1])
for step in range(20):
    x -= rate * 2 * x
    if abs(x) > 100:
        raise OverflowError(f"diverged at step {step}")
print(f"loss {x * x:.1e}")
"""


async def attempt(client, rate):
    job = await client.submit(gpujob.job(["python", "-c", DESCENT, str(rate)], gpus=1))
    try:
        await client.wait(job)
    except gpujob.JobFailed as error:
        return error.failure.exception if error.failure else str(error)
    return " ".join([line.text async for line in client.logs(job, pattern="^loss")])


async def sweep(kubeconfig, rates):
    async with gpujob.AsyncClient(kubeconfig=kubeconfig) as client:
        results = await asyncio.gather(*(attempt(client, rate) for rate in rates))
    for rate, result in zip(rates, results, strict=True):
        print(f"rate {rate}: {result}")


if __name__ == "__main__":
    # The scheduler runs the three jobs two at a time.
    with gpujob.LocalCluster(gpus_per_node=2) as cluster:
        asyncio.run(sweep(cluster.kubeconfig, [0.1, 0.4, 1.5]))
