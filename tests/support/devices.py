"""Objects of Dynamic Resource Allocation, in the form that NVIDIA's driver gives them."""

DRIVER = "gpu.nvidia.com"


def _object(kind, name, spec):
    header = {"apiVersion": "resource.k8s.io/v1", "kind": kind}
    return header | {"metadata": {"name": name}, "spec": spec}


def device_class(name=DRIVER, kind="gpu", driver=DRIVER, **spec):
    rule = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    return _object("DeviceClass", name, {"selectors": [{"cel": {"expression": rule}}], **spec})


def resource_slice(node, count, kind="gpu", driver=DRIVER, generation=1, **fields):
    attributes = {"type": {"string": kind}}
    devices = [{"name": f"{kind}-{n}", "attributes": attributes, **fields} for n in range(count)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return _object("ResourceSlice", f"{node}-{driver}-{kind}-{generation}", spec)


def request(count, name="gpus", of=DRIVER, **fields):
    """With None for `count`, it asks for all of a node's devices."""
    amount = {"count": count} if count else {"allocationMode": "All"}
    return {"name": name, "exactly": {"deviceClassName": of, **amount, **fields}}


def claim(name, *requests):
    return _object("ResourceClaim", name, {"devices": {"requests": list(requests)}})


def template(name, *requests):
    return _object("ResourceClaimTemplate", name, {"spec": claim(name, *requests)["spec"]})
