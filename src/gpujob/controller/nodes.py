"""Whether a node is lost. Nodes are not watched: this is asked only about an overdue pod."""

from gpujob.kube import NODES, Client, Forbidden, NotFound


async def is_lost(client: Client, name: str) -> bool:
    try:
        node = await client.get(NODES, name)
    except (NotFound, Forbidden):  # With no way to tell, the wait must still have a bound.
        return True
    conditions = node.get("status", {}).get("conditions", ())
    return not any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
